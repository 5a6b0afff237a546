import assert from 'node:assert/strict'

import { create, fails, includes, sdk, sh, test } from './sdk.mjs'

const { AuthenticationError, CommandExitError } = sdk
const root = { user: 'root' }

test('user is the default, and has sudo', async (t) => {
  const sandbox = await create(t)
  const who = 'echo $(whoami) $USER $LOGNAME $HOME $PWD'
  assert.equal(await sh(sandbox, who), 'user user user /home/user /home/user')
  assert.equal(await sh(sandbox, who, root), 'root root root /root /root')
  assert.match((await fails(sandbox.commands.run('touch /etc/mine'), CommandExitError)).stderr, /Permission denied/)
  assert.equal(await sh(sandbox, 'echo piped | sudo tee /etc/mine; stat -c %U /etc/mine; sudo -u nobody whoami'), 'piped\nroot\nnobody')
  includes(await fails(sandbox.commands.run('sudo sh -c "exit 7"'), CommandExitError), { exitCode: 7 })
})

test("a file call's user gives the home and the owner, but no limit", async (t) => {
  const { files } = await create(t)
  await files.write('made/f', 'of root', root)
  await files.makeDir('dir', root)
  await files.write('/etc/made/f', 'of user')
  for (const [path, owner] of Object.entries({ '/root/made': 'root', '/root/made/f': 'root', '/root/dir': 'root', '/etc/made': 'user', '/etc/made/f': 'user' })) {
    includes(await files.getInfo(path), { path, owner })
  }
  assert.deepEqual([await files.read('made/f', root), await files.read('/root/made/f')], ['of root', 'of root'])
})

test('an unknown user is refused', async (t) => {
  const { commands, files, pty } = await create(t)
  const ghost = { user: 'ghost' }
  for (const call of [
    () => commands.run('true', ghost), () => pty.create({ cols: 80, rows: 24, ...ghost }), () => files.read('/etc/passwd', ghost),
    () => files.write('/tmp/f', 'x', ghost), () => files.list('/', ghost), () => files.exists('/', ghost), () => files.makeDir('/tmp/d', ghost),
    () => files.rename('/tmp/a', '/tmp/b', ghost), () => files.remove('/tmp/a', ghost), () => files.watchDir('/tmp', () => {}, ghost),
  ]) await fails(call, AuthenticationError, /ghost/)
})
