// What every test file shares. Nothing else may import the SDK: left to its defaults, it calls E2B's own service.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { pathToFileURL } from 'node:url'

const env = process.env
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) {
  assert.match(env[name] ?? '', /^http:\/\/127\.0\.0\.1:\d+$/, `${name} must be on loopback`)
}
assert.match(env.E2B_DOMAIN ?? '', /\.invalid$/, 'E2B_DOMAIN must end in .invalid')
for (const name of ['E2B_DEBUG', 'E2B_VOLUME_API_URL']) {
  assert.equal(env[name], undefined, `${name} would send requests elsewhere`)
}

export const sdkDir = join(env.SANDLOT_TEST_E2B, 'node_modules', env.SDK)
export const sdk = await import(pathToFileURL(join(sdkDir, 'dist/index.mjs')))
export const isOld = env.SDK === 'e2b-old'

// What sdk_linux_test.go has set up.
export const world = JSON.parse(env.WORLD)

// It only stops a hang; it is no speed target.
export const hangLimit = 120_000

export const tests = []

// test registers one for run.mjs. Tests run side by side, and the other SDK's run on the same node.
export function test(name, body) {
  tests.push({ name, body })
}

export const unique = (prefix) => `${prefix}-${randomBytes(6).toString('hex')}`

// own has a sandbox killed when the test ends.
export function own(t, sandbox) {
  t.after(() => sdk.Sandbox.kill(sandbox.sandboxId))
  return sandbox
}

export const create = async (t, ...args) => own(t, await sdk.Sandbox.create(...args))

// sh returns the trimmed output of a command that must succeed.
export const sh = async (sandbox, command, opts) => (await sandbox.commands.run(command, opts)).stdout.trim()

// fails demands an error of exactly that class, as most of the SDK's extend SandboxError.
export async function fails(attempt, errorClass, message = /./) {
  let caught
  await assert.rejects(attempt, (error) => Boolean((caught = error)))
  assert.equal(caught.constructor, errorClass, `want ${errorClass.name}, got ${caught.stack}`)
  assert.match(caught.message, message)
  return caught
}

// eventually returns the first result of probe that is truthy.
export async function eventually(probe) {
  for (const deadline = Date.now() + hangLimit / 2; Date.now() < deadline; await sleep(50)) {
    const result = await probe()
    if (result) return result
  }
  assert.fail(`gave up waiting for ${probe}`)
}

// native calls Sandlot's own API, as the admin.
export async function native(request, body) {
  const [method, path] = request.split(' ')
  const headers = { Authorization: `Bearer ${env.E2B_API_KEY}`, 'Content-Type': 'application/json' }
  const reply = await fetch(env.E2B_API_URL + path, { method, headers, body: JSON.stringify(body) })
  const text = await reply.text()
  assert.ok(reply.ok, `${request}: ${text}`)
  return JSON.parse(text)
}

// includes demands the fields that wanted has, and lets got have more.
export function includes(got, wanted) {
  assert.deepEqual(Object.fromEntries(Object.keys(wanted).map((key) => [key, got[key]])), wanted)
}

// start runs a command in the background, with no deadline.
export const start = (sandbox, command, opts) => sandbox.commands.run(command, { background: true, timeoutMs: 0, ...opts })

// startServer runs one of this directory's Python programs, and returns once it says that it listens.
export async function startServer(sandbox, program, ...args) {
  const { path } = await sandbox.files.write(`/tmp/${program}`, readFileSync(join(import.meta.dirname, program), 'utf8'))
  const server = await start(sandbox, `exec python3 -S ${path} ${args.join(' ')}`)
  await eventually(() => server.stdout.includes('listening') || assert.equal(server.exitCode, undefined, server.stderr))
  return server
}
