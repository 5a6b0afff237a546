import assert from 'node:assert/strict'

import { create, eventually, fails, includes, sdk, test } from './sdk.mjs'

const { CommandExitError, InvalidArgumentError, NotFoundError, TimeoutError } = sdk
const size = { cols: 100, rows: 30 }

function screen() {
  let text = ''
  return { onData: (data) => (text += Buffer.from(data)), shows: (wanted) => eventually(() => text.includes(wanted)) }
}

test('a terminal has its size, takes keys and can be rejoined', async (t) => {
  const { pty } = await create(t)
  const [first, second] = [screen(), screen()]
  const shell = await pty.create({ ...size, onData: first.onData, envs: { A: 'b' }, cwd: '/tmp', user: 'root', timeoutMs: 0 })
  const type = (keys) => pty.sendInput(shell.pid, Buffer.from(keys))
  await type('echo $(stty size) $TERM $A $PWD $USER\n')
  await first.shows('30 100 xterm-256color b /tmp root')
  await shell.disconnect()

  const again = await pty.connect(shell.pid, { onData: second.onData, timeoutMs: 0 })
  await pty.resize(shell.pid, { cols: 50, rows: 10 })
  await type(`PS1='[$?]'; stty size; tr a-z A-Z\n`)
  await second.shows('10 50')
  await type('quiet\n')
  await second.shows('QUIET')
  await type('\x03')
  await second.shows('[130]')
  await type('exit $?\n')
  includes(await fails(again.wait(), CommandExitError), { exitCode: 130 })
})

test('kill, and errors', async (t) => {
  const { pty, commands } = await create(t)
  const shell = await pty.create({ ...size, onData() {} })
  includes((await commands.list())[0], { pid: shell.pid, args: ['-i', '-l'] })
  assert.equal(await pty.kill(shell.pid), true)
  includes(await fails(shell.wait(), CommandExitError), { exitCode: -1 })
  assert.equal(await pty.kill(shell.pid), false)
  await fails(pty.sendInput(shell.pid, Buffer.from('x')), NotFoundError)
  await fails(pty.resize(shell.pid, size), NotFoundError)
  await fails(pty.connect(999_999), NotFoundError)
  await fails(pty.create({ ...size, cwd: '/absent' }), InvalidArgumentError)
  await fails(async () => (await pty.create({ ...size, onData() {}, timeoutMs: 200 })).wait(), TimeoutError)
})
