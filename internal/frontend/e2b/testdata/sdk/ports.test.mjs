import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createRequire } from 'node:module'

import { create, includes, isOld, sdk, sdkDir, sh, startServer, test } from './sdk.mjs'

// The SDK's own HTTP client, as Node 20's has no WebSocket and cannot be told where a name leads.
const { Agent, WebSocket, request } = createRequire(`${sdkDir}/`)('undici')
const dispatcher = new Agent({ connect: { lookup: (_name, _opts, found) => found(null, [{ address: '127.0.0.1', family: 4 }]) } })

const port = 8000
const byName = (sandbox, at = port) => ({ url: `http://${sandbox.getHost(at)}`, headers: {} })
const byHeader = (sandbox, at = port) => ({ url: process.env.E2B_SANDBOX_URL, headers: { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': `${at}` } })

async function answers(status, text, { url, headers }, { path = '/', ...opts } = {}) {
  const reply = await request(url + path, { dispatcher, ...opts, headers: { ...headers, ...opts.headers } })
  const body = await reply.body.text()
  assert.equal(reply.statusCode, status, body)
  assert.match(body, text)
  return body
}

async function serving(t, opts) {
  const sandbox = await create(t, opts)
  await startServer(sandbox, 'echo.py', port)
  return sandbox
}

for (const route of [byName, byHeader]) {
  test(`HTTP and WebSockets, ${route.name}`, async (t) => {
    const sandbox = await serving(t)
    const { url, headers } = route(sandbox)
    // A path of the control plane's is the sandbox's here.
    const echo = await answers(200, /^POST \/sandboxes\?a=%2F HTTP[^]*\n\nsent$/, route(sandbox), { method: 'POST', path: '/sandboxes?a=%2F', body: 'sent' })
    assert.ok(echo.includes(`\nHost: ${new URL(url).host}\n`), echo)

    const socket = new WebSocket(url.replace('http', 'ws'), { dispatcher, headers })
    await once(socket, 'open')
    socket.send('quiet')
    assert.equal((await once(socket, 'message'))[0].data, 'QUIET')
    socket.close()

    await answers(502, /port is not open/, route(sandbox, port + 1))
    await sandbox.pause()
    await answers(502, /The sandbox was not found/, route(sandbox))
    await sandbox.connect()
    await answers(200, /^GET/, route(sandbox))
    await sandbox.kill()
    await answers(502, /The sandbox was not found/, route(sandbox))
  })
}

test('private ports need the traffic token, and a host may be masked', async (t) => {
  const network = { allowPublicTraffic: false, maskRequestHost: 'masked.example:${PORT}' }
  const sandbox = await serving(t, { network })
  includes((await sandbox.getInfo()).network, network)
  const holding = (token) => ({ headers: { 'e2b-traffic-access-token': token } })
  for (const route of [byName(sandbox), byHeader(sandbox)]) {
    await answers(403, /token/, route)
    await answers(403, /token/, route, holding('wrong'))
    const echo = await answers(200, /^Host: masked\.example:8000$/m, route, holding(sandbox.trafficAccessToken))
    assert.ok(!echo.includes(sandbox.trafficAccessToken), 'the token reached the sandbox')
  }
  await answers(200, /^GET/, byName(sandbox), holding((await sdk.Sandbox.connect(sandbox.sandboxId)).trafficAccessToken))
})

if (!isOld) test('httpsPorts are spoken to in TLS', async (t) => {
  const sandbox = await create(t, { network: { httpsPorts: [port] } })
  await sh(sandbox, 'openssl req -x509 -newkey ed25519 -nodes -subj /CN=any -keyout key -out cert && cat key cert >both')
  await startServer(sandbox, 'echo.py', port, 'both')
  await answers(200, /^GET/, byName(sandbox))
})

test('a request wakes a sandbox with autoResume', async (t) => {
  const sandbox = await serving(t, { lifecycle: { onTimeout: 'pause', autoResume: true } })
  await sandbox.pause()
  await answers(200, /^GET/, byName(sandbox))
})
