import assert from 'node:assert/strict'

import { create, fails, sdk, sh, test, world } from './sdk.mjs'

test('base has the account user', async (t) => {
  assert.equal(await sh(await create(t), 'echo $(whoami) $PWD'), 'user /home/user')
})

test('an image is a template, even without bash', async (t) => {
  assert.equal(await sh(await create(t, world.image), 'test ! -e /bin/bash && echo $FROM_IMAGE'), 'yes')
})

test('an unknown template is refused', () => fails(sdk.Sandbox.create('absent'), sdk.SandboxError, /404.*absent/))
