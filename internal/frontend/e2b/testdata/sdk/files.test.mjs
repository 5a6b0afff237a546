import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'

import { create, fails, includes, native, own, sdk, sh, test } from './sdk.mjs'

const { FileNotFoundError, InvalidArgumentError, NotEnoughSpaceError, Sandbox } = sdk
const home = '/home/user'

test('every kind of data goes in and comes out', async (t) => {
  const { files } = await create(t)
  const bytes = randomBytes(300_000)
  const blob = new Blob([bytes])
  const writes = [[await blob.arrayBuffer()], [blob], [blob.stream()], [blob, { useOctetStream: true }], [blob, { gzip: true }]]
  for (const [i, [data, opts]] of writes.entries()) {
    includes(await files.write(`new/${i}`, data, opts), { name: `${i}`, path: `${home}/new/${i}`, type: 'file' })
    assert.ok(bytes.equals(await files.read(`new/${i}`, { format: 'bytes', gzip: opts?.gzip })), `write ${i}`)
  }
  for (const format of ['blob', 'stream']) {
    assert.ok(bytes.equals(Buffer.from(await new Response(await files.read('new/0', { format })).arrayBuffer())), format)
  }
  for (const text of ['ü\r\n', '']) {
    await files.write('~/new/0', text)
    assert.equal(await files.read(`${home}/new/0`), text)
  }
})

test('many files at once, with awkward names', async (t) => {
  const sandbox = await create(t)
  const entries = ['/tmp/a/b', `${home}/c d/ü &?#%20+;.txt`].map((path) => ({ path, data: path }))
  for (const written of [await sandbox.files.write(entries), await sandbox.files.writeFiles(entries, { gzip: true })]) {
    assert.deepEqual(written.map(({ path }) => path), entries.map(({ path }) => path))
  }
  for (const { path } of entries) assert.equal(await sandbox.files.read(path), path)
  assert.equal(await sh(sandbox, 'cat c*/*'), entries[1].data)
})

test('getInfo and list', async (t) => {
  const sandbox = await create(t)
  const { files } = sandbox
  await sh(sandbox, 'mkdir -p top/b/deep; printf 12345 >top/b/f; chmod 640 top/b/f; touch -d @1000000000 top/b/f top/a top/c; ln -s top/b link')
  const info = await files.getInfo('top/b/f')
  includes(info, {
    name: 'f', path: `${home}/top/b/f`, type: 'file', size: 5, mode: 0o640, permissions: '-rw-r-----', owner: 'user', group: 'user',
    modifiedTime: new Date(1e12), symlinkTarget: undefined,
  })
  includes(await files.getInfo('link'), { name: 'link', type: 'dir', symlinkTarget: `${home}/top/b` })
  const names = async (...args) => (await files.list(...args)).map(({ name, type }) => `${name}:${type}`).join(' ')
  assert.equal(await names('top'), 'a:file b:dir c:file')
  assert.equal(await names('top', { depth: 2 }), 'a:file b:dir deep:dir f:file c:file')
  assert.equal(await names('link'), 'deep:dir f:file')
  assert.equal(await names('top/b/deep'), '')
  assert.deepEqual((await files.list('top/b'))[1], info)
})

test('makeDir, rename, exists and remove', async (t) => {
  const { files } = await create(t)
  assert.deepEqual([await files.makeDir('a/b'), await files.makeDir('a/b')], [true, false])
  await files.write('a/b/f', 'moved')
  includes(await files.rename('a', 'new/parent'), { name: 'parent', path: `${home}/new/parent`, type: 'dir' })
  assert.equal(await files.read('new/parent/b/f'), 'moved')
  assert.deepEqual([await files.exists('a'), await files.exists('new')], [false, true])
  await files.remove('new')
  await files.remove('new')
  assert.equal(await files.exists('new'), false)
})

test('metadata is replaced by each write, and follows a rename', async (t) => {
  const { files } = await create(t)
  includes(await files.write('f', 'x', { metadata: { Author: 'a b', old: '1' } }), { metadata: { author: 'a b', old: '1' } })
  await files.write('f', 'x', { metadata: { author: 'c' }, useOctetStream: true })
  includes(await files.rename('f', 'g'), { metadata: { author: 'c' } })
  await files.write('g', 'x')
  includes(await files.getInfo('g'), { metadata: undefined })
  await fails(files.write('g', 'x', { metadata: { big: 'x'.repeat(5000) } }), InvalidArgumentError, /4096/)
})

test('a missing path, or one of the wrong kind', async (t) => {
  const { files } = await create(t)
  for (const call of [
    () => files.read('absent'), () => files.read('absent', { format: 'stream' }), () => files.getInfo('absent'), () => files.list('absent'),
    () => files.rename('absent', 'b'),
  ]) await fails(call, FileNotFoundError, /absent/)
  await files.write('file', 'x')
  for (const call of [() => files.read('/tmp'), () => files.write('/tmp', 'x'), () => files.list('file'), () => files.makeDir('file')]) {
    await fails(call, InvalidArgumentError)
  }
})

test('a full disk', async (t) => {
  const { id } = await native('POST /v1/sandboxes', { disk_mb: 16 }) // E2B's API cannot ask for a small one
  const { files } = own(t, await Sandbox.connect(id))
  await fails(files.write('/big', new ArrayBuffer(20 << 20), { gzip: true }), NotEnoughSpaceError)
})
