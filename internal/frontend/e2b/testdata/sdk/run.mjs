// Runs the tests of every *.test.mjs in one process, as loading the SDK costs more than most of them.
import assert from 'node:assert/strict'
import { readdirSync } from 'node:fs'
import { test } from 'node:test'

import { uncalled, watchMethods } from './coverage.mjs'
import { hangLimit, tests } from './sdk.mjs'

const only = new RegExp(process.env.SANDLOT_TEST_E2B_ONLY ?? '')
const chosen = []
for (const file of readdirSync(import.meta.dirname).filter((name) => name.endsWith('.test.mjs'))) {
  await import(`./${file}`)
  const named = tests.splice(0).map(({ name, body }) => ({ name: `${file.split('.')[0]}: ${name}`, body }))
  chosen.push(...named.filter(({ name }) => only.test(name)))
}
assert.ok(chosen.length > 0, `no test matches ${only}`)

await watchMethods()
await test(process.env.SDK, { concurrency: 8 }, (t) =>
  Promise.all(chosen.map(({ name, body }) => t.test(name, { timeout: hangLimit }, body))),
)

if (!process.env.SANDLOT_TEST_E2B_ONLY) await test('every public method was called', () => assert.deepEqual([...uncalled], []))
