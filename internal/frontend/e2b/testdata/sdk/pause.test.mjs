import assert from 'node:assert/strict'

import { create, eventually, fails, includes, isOld, own, sdk, sh, start, test, unique } from './sdk.mjs'

const { Sandbox, SandboxError, SandboxNotFoundError, TimeoutError } = sdk
const bootId = (sandbox) => sh(sandbox, 'cat /proc/sys/kernel/random/boot_id')
const isPaused = async (sandbox) => (await sandbox.getInfo()).state === 'paused'

// busy makes a sandbox with a file, and a process that has a word only in its memory.
async function busy(t, opts) {
  const sandbox = await create(t, { envs: { KEPT: 'variable' }, ...opts })
  const command = await start(sandbox, 'word=memory; echo file >note; echo ready; read -r; echo $word', { stdin: true })
  await eventually(() => command.stdout)
  await command.disconnect()
  return [sandbox, command.pid]
}

async function remembers(sandbox, pid) {
  const command = await sandbox.commands.connect(pid)
  await command.sendStdin('\n')
  assert.equal((await command.wait()).stdout, 'memory\n')
  assert.equal(await sh(sandbox, 'echo $(<note) $KEPT $E2B_SANDBOX_ID'), `file variable ${sandbox.sandboxId}`)
}

async function forgets(sandbox) {
  assert.deepEqual(await sandbox.commands.list(), [])
  assert.equal(await sh(sandbox, 'echo $(<note) $KEPT'), 'file variable')
}

test('a paused sandbox answers nothing, and resumes with its processes', async (t) => {
  const [sandbox, pid] = await busy(t)
  assert.deepEqual([await sandbox.pause(), await Sandbox.pause(sandbox.sandboxId)], [true, false])
  assert.deepEqual([await isPaused(sandbox), await sandbox.isRunning()], [true, false])
  await fails(sandbox.commands.run('true'), SandboxNotFoundError)
  await fails(sandbox.files.read('note'), TimeoutError)
  await remembers(await sandbox.connect(), pid)
  assert.deepEqual([await Sandbox.betaPause(sandbox.sandboxId), await sandbox.betaPause()], [true, false])
  assert.equal(await sandbox.kill(), true)
  await fails(sandbox.connect(), SandboxNotFoundError)
})

test('a pause without memory keeps only the files', async (t) => {
  const [sandbox] = await busy(t)
  const before = await bootId(sandbox)
  await sandbox.pause({ keepMemory: false })
  await forgets(await Sandbox.connect(sandbox.sandboxId))
  assert.notEqual(await bootId(sandbox), before)
})

if (!isOld) test('a resume may reboot', async (t) => {
  const [sandbox] = await busy(t)
  await sandbox.pause()
  await forgets(await sandbox.connect({ onResume: 'reboot' }))
})

for (const keepMemory of [true, false]) {
  test(`the deadline may pause, with keepMemory ${keepMemory}`, async (t) => {
    const [sandbox, pid] = await busy(t, { lifecycle: { onTimeout: { action: 'pause', keepMemory } } })
    await sandbox.setTimeout(0)
    await eventually(() => isPaused(sandbox))
    assert.equal(await sandbox.isRunning(), false)
    await (keepMemory ? remembers : forgets)(await sandbox.connect(), pid)
  })
}

test('traffic wakes a sandbox with autoResume', async (t) => {
  const lifecycle = { onTimeout: 'pause', autoResume: true }
  const [sandbox, pid] = await busy(t, { lifecycle })
  await sandbox.pause()
  await remembers(sandbox, pid)
  includes(await sandbox.getInfo(), { state: 'running', lifecycle })
})

test('forks have the memory of their source, and go their own way', async (t) => {
  const [source, pid] = await busy(t)
  const forks = (await source.fork({ count: 2, timeoutMs: 300_000 })).map((fork) => own(t, fork))
  assert.equal(forks.length, 2)
  await Promise.all([source, ...forks].map((sandbox) => remembers(sandbox, pid)))
  await forks[0].files.write('note', 'changed')
  const [grandchild] = await Sandbox.fork(forks[0].sandboxId, { timeoutMs: 300_000 })
  const notes = await Promise.all([source, ...forks, own(t, grandchild)].map((sandbox) => sandbox.files.read('note')))
  assert.deepEqual(notes, ['file\n', 'changed', 'file\n', 'changed'])
})

test('a snapshot is a template that outlives its source', async (t) => {
  const [source, pid] = await busy(t)
  const { snapshotId, names } = await source.createSnapshot()
  assert.deepEqual([names, await source.isRunning()], [[], true])
  await source.kill()
  await remembers(await create(t, snapshotId), pid)
  assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false])
  await fails(Sandbox.create(snapshotId), SandboxError, /^404/)
})

test('snapshots have names and pages', async (t) => {
  const [source, name] = [await create(t), unique('snapshot')]
  const unnamed = await source.createSnapshot()
  await source.createSnapshot({ name })
  await source.files.write('note', 'later')
  const named = await Sandbox.createSnapshot(source.sandboxId, { name })
  assert.deepEqual(named.names, [`${name}:default`])
  assert.equal(await (await create(t, name)).files.read('note'), 'later')
  assert.deepEqual(await Sandbox.listSnapshots({ name }).nextItems(), [named])
  const pages = source.listSnapshots({ limit: 1 })
  assert.deepEqual([await pages.nextItems(), await pages.nextItems(), pages.hasNext], [[named], [unnamed], false])
  await fails(source.createSnapshot({ name: 'no spaces' }), SandboxError, /^400.*name/)
})
