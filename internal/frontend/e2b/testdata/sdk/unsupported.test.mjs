import assert from 'node:assert/strict'

import { create, fails, sdk, test, unique } from './sdk.mjs'

const { FileNotFoundError, Sandbox, SandboxError, Secret, SecretError, Volume, VolumeError } = sdk

const networks = {
  rules: { rules: { 'one.example': [{ transform: { headers: { a: 'b' } } }] } },
  egressProxy: { egressProxy: { address: 'one.example:1080' } },
}
const refusal = (feature) => new RegExp(`does not support .*${feature}`)

test('an option is refused by name, and no sandbox is made', async () => {
  const metadata = { group: unique('group') }
  for (const [feature, opts] of Object.entries({
    volumes: { volumeMounts: { '/data': 'data' } },
    MCP: { mcp: {} },
    IAM: { iam: { tokens: { cloud: Secret.iamToken({ audience: 'one.example', tokenType: 'JWT-SVID' }) } } },
    rules: { network: networks.rules },
    egressProxy: { network: networks.egressProxy },
  })) await fails(Sandbox.create({ metadata, ...opts }), SandboxError, refusal(feature))
  assert.deepEqual(await Sandbox.list({ query: { metadata } }).nextItems(), [])
})

test('a running sandbox has no such network and no MCP gateway', async (t) => {
  const sandbox = await create(t)
  for (const [feature, network] of Object.entries(networks)) await fails(sandbox.updateNetwork(network), SandboxError, refusal(feature))
  assert.equal(sandbox.getMcpUrl(), `https://${sandbox.getHost(50005)}/mcp`)
  await fails(sandbox.getMcpToken(), FileNotFoundError)
})

test('volumes and secrets do not pass for absent', async () => {
  for (const call of [() => Volume.create('a'), () => Volume.list(), () => Volume.connect('a'), () => Volume.destroy('a')]) {
    await fails(call, VolumeError, refusal('volumes'))
  }
  for (const call of [() => Secret.create('a', 'b'), () => Secret.list().nextItems(), () => Secret.exists('a'), () => Secret.destroy('a')]) {
    await fails(call, SecretError, refusal('secrets'))
  }
})
