import assert from 'node:assert/strict'

import { create, fails, includes, own, sdk, sh, test, world } from './sdk.mjs'

const { ALL_TRAFFIC, Sandbox, SandboxError } = sdk
const { publicAddress, privateAddress } = world
const hosts = [publicAddress, privateAddress, 'one.example', 'a.two.example'] // all are the test host

async function reaches(sandbox, ...wanted) {
  const get = `exec 3<>/dev/tcp/$host/80 && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && grep -q outside <&3`
  const reached = await sh(sandbox, `for host in ${hosts.join(' ')}; do if (${get}); then echo $host; fi; done`)
  assert.equal(reached, wanted.join('\n'))
}

const everythingPublic = hosts.filter((host) => host !== privateAddress)

test('public addresses are open by default', async (t) => reaches(await create(t), ...everythingPublic))

test('allowInternetAccess false closes them', async (t) => {
  const sandbox = await create(t, { allowInternetAccess: false })
  includes(await sandbox.getInfo(), { allowInternetAccess: false })
  await reaches(sandbox)
})

test('denyOut closes an address, under any name', async (t) => {
  const network = { denyOut: [`${publicAddress}/32`] }
  const sandbox = await create(t, { network })
  includes((await sandbox.getInfo()).network, network)
  await reaches(sandbox)
})

test('allowOut beats denyOut, also in a fork', async (t) => {
  const network = { allowOut: ['*.two.example'], denyOut: [ALL_TRAFFIC] }
  const sandbox = await create(t, { network })
  includes((await sandbox.getInfo()).network, network)
  await reaches(sandbox, 'a.two.example')
  const [fork] = await sandbox.fork({ timeoutMs: 300_000 })
  includes((await own(t, fork).getInfo()).network, network)
})

test('updateNetwork replaces the rules', async (t) => {
  const sandbox = await create(t, { allowInternetAccess: false })
  await sandbox.updateNetwork({ allowOut: [publicAddress], denyOut: ({ allTraffic }) => [allTraffic] })
  await reaches(sandbox, publicAddress)
  await Sandbox.updateNetwork(sandbox.sandboxId, { allowInternetAccess: false })
  await reaches(sandbox)
  await sandbox.updateNetwork({})
  await fails(sandbox.updateNetwork({ denyOut: ['one.example'] }), SandboxError, /^400.*denyOut/)
  await fails(sandbox.updateNetwork({ allowOut: ['not a host'] }), SandboxError, /^400.*not a host/)
  await reaches(sandbox, ...everythingPublic)
})
