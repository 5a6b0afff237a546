import assert from 'node:assert/strict'

import { create, eventually, fails, includes, sdk, sh, test } from './sdk.mjs'

const { FileNotFoundError, InvalidArgumentError, TimeoutError } = sdk

async function watch(sandbox, path, opts) {
  const events = []
  let onExit
  const ended = new Promise((resolve, reject) => (onExit = (error) => (error ? reject(error) : resolve())))
  ended.catch(() => {}) // only some tests ask how it ended
  const handle = await sandbox.files.watchDir(path, (event) => events.push(event), { timeoutMs: 0, onExit, ...opts })
  const sees = (type, name) => eventually(() => events.find((event) => event.type === type && event.name === name))
  return { handle, events, sees, ended }
}

test('each kind of event, in that directory alone', async (t) => {
  const sandbox = await create(t)
  await sandbox.files.makeDir('top/sub')
  const { handle, events, sees, ended } = await watch(sandbox, 'top')
  await sh(sandbox, 'cd top; touch sub/unseen; echo x >a; chmod 600 a; mv a b; rm b')
  await sees('remove', 'b')
  assert.deepEqual([...new Set(events.map(({ type, name }) => `${type} ${name}`))], ['create a', 'write a', 'chmod a', 'rename a', 'create b', 'remove b'])
  await sandbox.files.write('top/uploaded', 'x')
  await sees('write', 'uploaded')
  await handle.stop()
  await Promise.allSettled([ended])
})

test('a recursive watch follows new directories, and may describe entries', async (t) => {
  const sandbox = await create(t)
  await sandbox.files.makeDir('top/old')
  const { sees, ended } = await watch(sandbox, 'top', { recursive: true, includeEntry: true, allowNetworkMounts: true })
  await sandbox.files.makeDir('top/old/new')
  includes((await sees('create', 'old/new')).entry, { type: 'dir' })
  await sh(sandbox, 'echo x >top/old/new/f')
  includes((await sees('write', 'old/new/f')).entry, { path: '/home/user/top/old/new/f', type: 'file', size: 2 })
  await sandbox.kill()
  await fails(ended, TimeoutError, /killed/)
})

test('errors', async (t) => {
  const sandbox = await create(t)
  await fails(watch(sandbox, 'absent'), FileNotFoundError)
  await fails(watch(sandbox, '/etc/passwd'), InvalidArgumentError)
  await fails(async () => (await watch(sandbox, '.', { timeoutMs: 200 })).ended, TimeoutError, /timeoutMs/)
})
