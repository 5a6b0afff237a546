import assert from 'node:assert/strict'

import { create, eventually, fails, includes, native, own, sdk, sh, start, test, unique } from './sdk.mjs'

const { Sandbox, AuthenticationError, RateLimitError, SandboxError, SandboxNotFoundError, TimeoutError } = sdk
const hour = 3_600_000

// endsIn demands that act sets the deadline to so long from then, however slow it is.
async function endsIn(ms, act) {
  const before = Date.now()
  const { endAt } = await (await act()).getInfo()
  assert.ok(endAt >= before + ms - 1000 && endAt <= Date.now() + ms + 1000, `it ends in ${endAt - before} ms, not ${ms}`)
}

test('info tells what create was given', async (t) => {
  const metadata = { 'any key': 'a=b&c, ü', empty: '' }
  const sandbox = await create(t, { metadata, envs: { GREETING: 'a b' } })
  const id = sandbox.sandboxId
  assert.match(id, /^[a-z0-9]+$/)
  const info = await sandbox.getInfo()
  includes(info, { sandboxId: id, templateId: 'base', metadata, state: 'running', lifecycle: { onTimeout: 'kill', autoResume: false } })
  assert.ok(info.cpuCount >= 1 && info.memoryMB > 0 && info.startedAt <= Date.now())
  assert.deepEqual(await Sandbox.getInfo(id), info)
  assert.deepEqual(await Sandbox.getFullInfo(id), info)
  assert.equal(await sh(sandbox, 'echo $GREETING $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID'), `a b true ${id} base`)
})

test('setTimeout moves the deadline either way, and connect only later', async (t) => {
  let sandbox
  await endsIn(300_000, async () => (sandbox = await create(t)))
  await endsIn(2 * hour, () => sandbox.setTimeout(2 * hour).then(() => sandbox))
  await endsIn(hour, () => Sandbox.setTimeout(sandbox.sandboxId, hour).then(() => sandbox))
  const { endAt } = await sandbox.getInfo()
  await sandbox.connect({ timeoutMs: 60_000 })
  includes(await sandbox.getInfo(), { endAt })
  await endsIn(3 * hour, () => Sandbox.connect(sandbox.sandboxId, { timeoutMs: 3 * hour }))
  await fails(sandbox.setTimeout(-5000), SandboxError, /^400.*timeout/)
})

test('the deadline ends a sandbox and its commands', async (t) => {
  const sandbox = await create(t)
  const command = await start(sandbox, 'sleep 900')
  await sandbox.setTimeout(0)
  await fails(command.wait(), TimeoutError)
  assert.equal(await sandbox.isRunning(), false)
  await eventually(() => sandbox.getInfo().then(() => false, (error) => error instanceof SandboxNotFoundError))
})

test('connect reaches the same sandbox', async (t) => {
  const sandbox = await create(t)
  await sandbox.files.write('note', 'kept')
  const again = await Sandbox.connect(sandbox.sandboxId)
  assert.equal(await again.isRunning(), true)
  assert.equal(await sh(again, 'cat note'), 'kept')
  assert.equal(await Sandbox.kill(sandbox.sandboxId), true)
  assert.equal(await again.isRunning(), false)
})

test('each call on a killed sandbox fails as on E2B', async (t) => {
  const sandbox = await create(t)
  const command = await start(sandbox, 'sleep 900')
  assert.deepEqual([await sandbox.kill(), await sandbox.kill(), await sandbox.isRunning()], [true, false, false])
  await fails(command.wait(), TimeoutError, /killed/)
  const { commands, files, pty, git } = sandbox
  const size = { cols: 80, rows: 24 }
  for (const call of [
    () => sandbox.getInfo(), () => sandbox.getMetrics(), () => sandbox.setTimeout(hour), () => sandbox.connect(), () => sandbox.pause(),
    () => sandbox.fork(), () => sandbox.createSnapshot(), () => sandbox.updateNetwork({}), () => Sandbox.connect('neverwas'),
    () => commands.run('true'), () => commands.connect(command.pid), () => pty.create(size), () => pty.connect(command.pid),
    () => files.watchDir('.', () => {}), () => git.status('.'),
  ]) await fails(call, SandboxNotFoundError)
  for (const call of [
    () => commands.list(), () => command.kill(), () => command.sendStdin('x'), () => command.closeStdin(), () => pty.resize(command.pid, size),
    () => files.read('a'), () => files.write('a', 'x'), () => files.list('.'), () => files.exists('a'), () => files.getInfo('a'),
    () => files.makeDir('a'), () => files.rename('a', 'b'), () => files.remove('a'),
  ]) await fails(call, TimeoutError)
})

test('metrics', async (t) => {
  const sandbox = await create(t)
  await sh(sandbox, 'seq 100000 >data')
  const [metric] = await sandbox.getMetrics()
  const info = await sandbox.getInfo()
  includes(metric, { cpuCount: info.cpuCount, memTotal: info.memoryMB * 2 ** 20 })
  assert.ok(metric.memUsed > 0 && metric.diskUsed > 0 && metric.diskUsed < metric.diskTotal && metric.cpuUsedPct >= 0, JSON.stringify(metric))
  const around = { start: info.startedAt, end: new Date(Date.now() + hour) }
  assert.deepEqual((await Sandbox.getMetrics(sandbox.sandboxId, around))[0], metric)
  assert.deepEqual(await sandbox.getMetrics({ start: around.end }), [])
})

test('a wrong key or token is refused', async (t) => {
  const sandbox = await create(t)
  const wrong = { apiKey: 'e2b_00' }
  await fails(Sandbox.create(wrong), AuthenticationError)
  await fails(Sandbox.list(wrong).nextItems(), AuthenticationError)
  await fails(Sandbox.kill(sandbox.sandboxId, wrong), AuthenticationError)
  const stranger = new Sandbox({ sandboxId: sandbox.sandboxId, envdVersion: '0.6.4', envdAccessToken: 'wrong' })
  await fails(stranger.commands.run('true'), AuthenticationError)
  await fails(stranger.files.read('/etc/passwd'), AuthenticationError)
})

test("a project's key works, within its quota and its own sandboxes", async (t) => {
  const project = unique('project')
  await native('POST /v1/projects', { name: project, quota: { sandboxes: 1 } })
  const { secret: apiKey } = await native('POST /v1/keys', { project, scopes: ['read', 'run'] })
  const [theirs, others] = [own(t, await Sandbox.create({ apiKey })), await create(t)]
  assert.equal(await sh(theirs, 'whoami'), 'user')
  await fails(Sandbox.create({ apiKey, retries: 0 }), RateLimitError)
  await fails(Sandbox.connect(others.sandboxId, { apiKey }), SandboxNotFoundError)
  assert.deepEqual((await Sandbox.list({ apiKey }).nextItems()).map((info) => info.sandboxId), [theirs.sandboxId])
})
