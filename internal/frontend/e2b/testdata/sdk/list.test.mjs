import assert from 'node:assert/strict'

import { create, fails, includes, sdk, test, unique, world } from './sdk.mjs'

const { Sandbox, SandboxError } = sdk
const idsOf = (sandboxes) => sandboxes.map((sandbox) => sandbox.sandboxId)

test('filters, order and pages', async (t) => {
  const metadata = { group: unique('group') }
  const awkward = { ...metadata, 'a+b &%': 'c+d=%20&ü' }
  const [first, second, third] = [await create(t, { metadata }), await create(t, { metadata: awkward }), await create(t, world.image, { metadata })]
  await first.pause()
  const finds = async (query, wanted, order) =>
    assert.deepEqual(idsOf(await Sandbox.list({ query: { metadata, ...query }, order }).nextItems()), idsOf(wanted))
  await finds({}, [third, second, first])
  await finds({}, [first, second, third], 'asc')
  await finds({ metadata: awkward }, [second])
  await finds({ metadata: { ...metadata, other: 'x' } }, [])
  await finds({ state: ['paused'] }, [first])
  await finds({ state: ['running'] }, [third, second])
  await finds({ state: ['running', 'paused'] }, [third, second, first])
  await finds({ template: world.image }, [third])
  await finds({ startedAfter: (await second.getInfo()).startedAt }, [third, second])

  const pages = Sandbox.list({ query: { metadata }, limit: 2 })
  const page = await pages.nextItems()
  assert.deepEqual(idsOf(page), idsOf([third, second]))
  includes(await second.getInfo(), page[1])
  await second.kill() // which the token must outlive
  assert.deepEqual(idsOf(await Sandbox.list({ query: { metadata }, nextToken: pages.nextToken }).nextItems()), idsOf([first]))
  assert.deepEqual([idsOf(await pages.nextItems()), pages.hasNext], [idsOf([first]), false])
})

test('a bad query is refused', async () => {
  for (const opts of [{ nextToken: '!' }, { limit: -1 }, { query: { state: ['asleep'] } }]) {
    await fails(Sandbox.list(opts).nextItems(), SandboxError, /^400/)
  }
})
