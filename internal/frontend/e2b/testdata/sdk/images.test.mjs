import assert from 'node:assert/strict'

import { create, fails, includes, native, sdk, sh, test, unique, world } from './sdk.mjs'

test('an image is a template, even without bash', async (t) => {
  const sandbox = await create(t, world.image)
  assert.equal(await sh(sandbox, 'test ! -e /bin/bash && echo $FROM_IMAGE $(whoami)'), 'yes root')
  includes(await sandbox.getInfo(), { templateId: world.image })
  includes(await sandbox.files.write('f', 'x'), { path: '/root/f' })
  const shell = await sandbox.pty.create({ cols: 80, rows: 24, onData() {} })
  await sandbox.pty.sendInput(shell.pid, Buffer.from('exit 5\n'))
  includes(await fails(shell.wait(), sdk.CommandExitError), { exitCode: 5 })
})

test("a snapshot of Sandlot's own API is a template, by name or ID", async (t) => {
  const source = await create(t, `${world.registry}/${world.image}:latest`)
  await source.files.write('/note', 'kept')
  const { id, name } = await native(`POST /v1/sandboxes/${source.sandboxId}/snapshots`, { name: unique('Native') })
  for (const template of [name, id]) assert.equal(await sh(await create(t, template), 'cat /note'), 'kept')
})

test('an unknown template is refused', () => fails(sdk.Sandbox.create('absent'), sdk.SandboxError, /^404.*absent/))
