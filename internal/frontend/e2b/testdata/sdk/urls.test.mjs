import assert from 'node:assert/strict'

import { create, includes, test } from './sdk.mjs'

async function answers(status, text, url, opts) {
  const reply = await fetch(url, opts)
  const body = await reply.text()
  assert.equal(reply.status, status, body)
  assert.match(body, text)
}

function form(data, filename) {
  const body = new FormData()
  body.append('file', new Blob([data]), filename)
  return { method: 'POST', body }
}

test('a signed URL finds its own sandbox', async (t) => {
  const [one, other] = [await create(t), await create(t)]
  await answers(200, /"\/home\/user\/a b"/, await one.uploadUrl('a b'), form('one', 'ignored'))
  await answers(200, /"\/home\/user\/a b"/, await other.uploadUrl(), form('other', 'a b'))
  await answers(200, /^one$/, await one.downloadUrl('a b'))
  await answers(200, /^other$/, await other.downloadUrl('a b', { useSignatureExpiration: 600 }))

  const asRoot = { user: 'root', useSignatureExpiration: 600 }
  await answers(200, /"\/root\/f"/, await one.uploadUrl('f', asRoot), form('of root', 'f'))
  await answers(200, /^of root$/, await one.downloadUrl('f', asRoot))
  includes(await one.files.getInfo('/root/f'), { owner: 'root' })
})

test('it is good for one path, one operation and a time', async (t) => {
  const sandbox = await create(t)
  const url = await sandbox.downloadUrl('absent')
  await answers(404, /absent/, url)
  await answers(401, /signature/, url.replace('absent', 'other'))
  await answers(401, /signature/, url, form('x', 'absent'))
  await answers(401, /token/, url.replace(/&signature=.*/, ''))
  const past = { useSignatureExpiration: -10 }
  await answers(401, /signature is already expired/, await sandbox.downloadUrl('f', past))
  await answers(401, /signature is already expired/, await sandbox.uploadUrl('f', past), form('x', 'f'))
})
