import assert from 'node:assert/strict'

import { create, eventually, fails, includes, sdk, sh, start, test } from './sdk.mjs'

const { CommandExitError, InvalidArgumentError, NotFoundError, SandboxError, TimeoutError } = sdk
const noSuchPid = 999_999

test('output, exit codes and options', async (t) => {
  const sandbox = await create(t, { envs: { A: 'sandbox', B: 'sandbox' } })
  const seen = { stdout: '', stderr: '' }
  const result = await sandbox.commands.run('cat; echo $A $B $PWD; echo warned >&2', {
    envs: { B: 'command' }, cwd: '/tmp', onStdout: (text) => (seen.stdout += text), onStderr: (text) => (seen.stderr += text),
  })
  assert.deepEqual(seen, { stdout: 'sandbox command /tmp\n', stderr: 'warned\n' })
  includes(result, { ...seen, exitCode: 0, error: undefined })
  assert.equal(await sh(sandbox, 'echo $B $PWD', { cwd: '..' }), 'sandbox /home')

  const failed = await fails(sandbox.commands.run('echo out; echo err >&2; exit 3'), CommandExitError)
  includes(failed, { exitCode: 3, error: 'exit status 3', stdout: 'out\n', stderr: 'err\n' })
  includes(await fails(sandbox.commands.run('no-such-program'), CommandExitError), { exitCode: 127 })
  await fails(sandbox.commands.run('true', { cwd: '/absent' }), InvalidArgumentError, /absent/)
})

test('output arrives whole', async (t) => {
  const sandbox = await create(t)
  const { stdout } = await sandbox.commands.run('yes ü€😀 | head -n 300000; (sleep 0.1; echo late) &')
  assert.ok(stdout === `${'ü€😀\n'.repeat(300_000)}late\n`, `got ${stdout.length} characters`)
})

test('timeoutMs ends a command', async (t) => {
  const sandbox = await create(t)
  await fails(sandbox.commands.run('sleep 900', { timeoutMs: 300 }), TimeoutError, /timeoutMs/)
  await eventually(async () => (await sandbox.commands.list()).length === 0)
})

test('list and kill', async (t) => {
  const sandbox = await create(t)
  const { commands } = sandbox
  const [first, second] = [await start(sandbox, 'exec sleep 900', { envs: { A: 'b' }, cwd: '/tmp' }), await start(sandbox, 'exec sleep 901')]
  const listed = await commands.list()
  assert.deepEqual(listed.map(({ pid }) => pid), [first.pid, second.pid])
  assert.deepEqual(listed[0], { pid: first.pid, cmd: '/bin/bash', args: ['-l', '-c', 'exec sleep 900'], envs: { A: 'b' }, cwd: '/tmp' })
  assert.equal(await sh(sandbox, `readlink /proc/${first.pid}/cwd`), '/tmp')
  assert.deepEqual([await first.kill(), await commands.kill(second.pid), await commands.kill(noSuchPid)], [true, true, false])
  for (const command of [first, second]) {
    await fails(command.wait(), CommandExitError, /^signal: killed$/)
    assert.equal(command.exitCode, -1)
  }
  assert.deepEqual([await first.kill(), await commands.list()], [false, []])
})

test('stdin', async (t) => {
  const sandbox = await create(t)
  const { commands } = sandbox
  const [byPid, byHandle] = [await start(sandbox, 'cat', { stdin: true }), await start(sandbox, 'od -An -tx1', { stdin: true })]
  await commands.sendStdin(byPid.pid, 'ü\n')
  await eventually(() => byPid.stdout === 'ü\n')
  await commands.closeStdin(byPid.pid)
  includes(await byPid.wait(), { exitCode: 0 })
  await byHandle.sendStdin(new Uint8Array([0, 255]))
  await byHandle.closeStdin()
  includes(await byHandle.wait(), { stdout: ' 00 ff\n' })

  await fails((await start(sandbox, 'sleep 900')).sendStdin('x'), SandboxError, /stdin/)
  await fails(commands.sendStdin(byPid.pid, 'after its end'), NotFoundError)
  await fails(commands.sendStdin(noSuchPid, 'x'), NotFoundError)
  await fails(commands.closeStdin(noSuchPid), NotFoundError)
})

test('a command outlives its stream, and connect replays nothing', async (t) => {
  const sandbox = await create(t)
  const first = await start(sandbox, 'echo before; read -r line; echo $line; exit 4', { stdin: true })
  await eventually(() => first.stdout)
  await first.disconnect()
  const followers = [await sandbox.commands.connect(first.pid), await sandbox.commands.connect(first.pid)]
  await followers[0].sendStdin('after\n')
  for (const follower of followers) includes(await fails(follower.wait(), CommandExitError), { exitCode: 4, stdout: 'after\n' })
  await fails(sandbox.commands.connect(noSuchPid), NotFoundError)
})

test("a follower's timeout leaves the command running", async (t) => {
  const sandbox = await create(t)
  const command = await start(sandbox, 'cat', { stdin: true })
  await fails(async () => (await sandbox.commands.connect(command.pid, { timeoutMs: 200 })).wait(), TimeoutError)
  await command.closeStdin()
  includes(await command.wait(), { exitCode: 0 })
})
