// Notes which of the SDK's public methods the tests call. The SDK's calls to itself do not count.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'

import { sdk, sdkDir, start } from './sdk.mjs'

export const uncalled = new Set()

const types = readFileSync(join(sdkDir, 'dist/index.d.mts'), 'utf8')

// Only the type declarations say what is private.
function isPublic(className, isStatic, name) {
  const [body] = types.match(new RegExp(`^declare (abstract )?class ${className}\\b[^]*?^}`, 'm'))
  return new RegExp(`^ +${isStatic ? 'static ' : ''}${name}[<(]`, 'm').test(body)
}

function watch(type) {
  const before = uncalled.size
  for (const [holder, isStatic] of [[type, true], [type.prototype, false]]) {
    for (const [name, { value: method }] of Object.entries(Object.getOwnPropertyDescriptors(holder))) {
      if (typeof method !== 'function' || name === 'constructor' || !isPublic(type.name, isStatic, name)) continue
      const label = `${type.name}${isStatic ? '.' : '#'}${name}`
      uncalled.add(label)
      holder[name] = function (...args) {
        if (uncalled.has(label) && new Error().stack.split('\n')[2].includes(import.meta.dirname)) uncalled.delete(label)
        return method.apply(this, args)
      }
    }
  }
  assert.ok(uncalled.size > before, `found no method of ${type.name}`)
}

// watchMethods needs a sandbox, as the SDK exports few of its classes.
export async function watchMethods() {
  const sandbox = await sdk.Sandbox.create()
  const command = await start(sandbox, 'true')
  const watcher = await sandbox.files.watchDir('/tmp', () => {})
  await Promise.all([command.wait(), watcher.stop()])
  await sandbox.kill()
  const parts = [sandbox, sandbox.commands, command, sandbox.files, watcher, sandbox.pty, sandbox.git, sdk.Sandbox.list(), sandbox.listSnapshots(), sdk.Template()]
  for (const type of [...parts.map((part) => part.constructor), Object.getPrototypeOf(sdk.Sandbox)]) watch(type)
}
