import assert from 'node:assert/strict'
import { mkdirSync, mkdtempSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'

import { create, eventually, fails, includes, isOld, native, sdk, sh, test, unique, world } from './sdk.mjs'

const { BuildError, CommandExitError, Sandbox, SandboxError, Template, TemplateError } = sdk
const root = { user: 'root' }
const tiny = (options) => Template(options).fromImage(world.image)
const lines = async (sandbox, command) => (await sh(sandbox, command)).split('\n')

// build returns what the SDK does, and the log.
async function build(template, name = unique('t'), options = {}) {
  const log = []
  try {
    return { ...(await Template.build(template, name, { ...options, onBuildLogs: ({ message }) => log.push(message) })), log }
  } catch (error) {
    error.stack = `${log.join('\n')}\n${error.message}\n${error.stack}` // the SDK's stack has no message
    throw error
  }
}

const run = async (t, template, ...args) => create(t, (await build(template, ...args)).name)

const ended = (info) =>
  eventually(async () => {
    const status = await Template.getBuildStatus(info)
    return ['ready', 'error'].includes(status.status) && status
  })

// context makes a directory of files, and returns the options of a Template that copies from it.
function context(files) {
  const fileContextPath = mkdtempSync(join(tmpdir(), 'context-'))
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(fileContextPath, path)), { recursive: true })
    if (content.target) symlinkSync(content.target, join(fileContextPath, path))
    else writeFileSync(join(fileContextPath, path), content, { mode: 0o644 })
  }
  return { fileContextPath }
}

test('users, directories and variables hold for later steps and for sandboxes', async (t) => {
  const note = 'echo $(whoami) $USER $PWD >>/tmp/notes'
  const odd = 'it\'s "odd"\\ `id` # a\nRUN false'
  const template = tiny()
    .runCmd([note, 'chmod 666 /tmp/notes'])
    .runCmd(note, root)
    .setEnvs({ ODD: odd, PATH: '/opt/bin:$PATH', DERIVED: '${FROM_IMAGE}!' })
    .setUser('builder')
    .setWorkdir('/srv/my app')
    .runCmd([note, 'touch mine'])
  const built = await build(template, unique('t'), { cpuCount: 1, memoryMB: 512, ...(isOld ? {} : { minFreeDiskMb: 16384 }) })
  includes(built, { templateId: built.name, tags: ['default'] })
  assert.ok(built.log.includes('[4/6] USER builder'), built.log.join('\n'))

  const sandbox = await create(t, built.name, { envs: { DERIVED: 'mine' } })
  assert.deepEqual(await lines(sandbox, `${note}; cat /tmp/notes`), ['user user /home/user', 'root root /root', ...Array(2).fill('builder builder /srv/my app')])
  assert.equal(await sh(sandbox, 'echo "$ODD"'), odd)
  assert.match(await sh(sandbox, 'echo $DERIVED $PATH'), /^mine \/opt\/bin:.*:\/bin/)
  assert.equal(await sh(await create(t, built.name), 'echo $DERIVED'), 'yes!')
  assert.doesNotMatch(await sh(sandbox, 'env'), /e2b_/)
  includes(await sandbox.getInfo(), { templateId: built.name, cpuCount: 1, memoryMB: 512, metadata: {} })
  if (!isOld) assert.ok(Number(await sh(sandbox, "df -Pm / | awk 'NR == 2 { print $4 }'")) >= 16384)
  assert.equal(await sh(sandbox, 'sudo whoami', { user: 'user' }), 'root')
})

test('files are copied, with their owners, modes and links', async (t) => {
  const files = context({
    'a.txt': 'a', 'b.txt': 'b', 'odd $name.md': 'odd', 'dir/c': 'c', 'dir/deep/d': 'd', 'dir/skipped.log': '', 'dir/secret': '',
    link: { target: 'a.txt' }, '.dockerignore': '**/*.log',
  })
  const template = tiny({ ...files, fileIgnorePatterns: ['**/secret'] })
    .copy('a.txt', 'at-home')
    .copy('a.txt', '/out/renamed', { user: 'root', mode: 0o600, gzip: false })
    .copy('*.txt', '/out/matched/')
    .copy(['b.txt', 'odd $name.md'], '/out/listed/')
    .setWorkdir('/out')
    .copyItems([{ src: 'dir', dest: 'tree' }, { src: 'link', dest: '/out/kept' }, { src: 'link', dest: 'resolved', resolveSymlinks: true, forceUpload: true }])
  const sandbox = await run(t, template)
  assert.deepEqual(await lines(sandbox, "find ~/at-home . ! -type d -exec stat -c '%n %U %a' {} + | sort"), [
    './kept user 777', './listed/b.txt user 644', './listed/odd $name.md user 644', './matched/a.txt user 644', './matched/b.txt user 644',
    './renamed root 600', './resolved user 644', './tree/c user 644', './tree/deep/d user 644', '/home/user/at-home user 644',
  ])
  assert.equal(await sh(sandbox, 'cat ~/at-home tree/deep/d resolved; readlink kept'), 'adaa.txt')
  assert.throws(() => tiny(files).copy('../a.txt', '/'), TemplateError)
  await assert.rejects(build(tiny(files).copy('absent', '/')), /absent/)
})

test('the steps that are commands run as the right user', async (t) => {
  // These stand in for programs that would need a registry.
  const programs = ['pip', 'npm', 'bun', 'apt-get', 'git']
  const files = context(Object.fromEntries(programs.map((name) => [`bin/${name}`, '#!/bin/sh\necho $(whoami) ${0##*/} "$@" >>/tmp/calls\n'])))
  const template = tiny(files)
    .copy('bin', '/usr/local/bin', { mode: 0o755 })
    .makeDir(['one/two', 'gone'], { mode: 0o700 })
    .rename('one', 'moved')
    .makeSymlink('moved/two', 'link')
    .remove('gone', { recursive: true })
    .gitClone('https://git.example/r', 'r', { depth: 1 })
    .npmInstall('n', { dev: true })
    .pipInstall(['p', 'q'])
    .bunInstall('b', { g: true })
    .aptInstall('a')
  const sandbox = await run(t, template)
  assert.deepEqual(await lines(sandbox, 'ls; stat -Lc %a link; cat /tmp/calls'), [
    'link', 'moved', '700', 'user git clone https://git.example/r --depth 1 r', 'user npm install --save-dev n', 'root pip install p q',
    'root bun install -g b', 'root apt-get update', 'root apt-get install -y a',
  ])
})

test('a Dockerfile is built, and a template is shown as one', async (t) => {
  const files = context({ 'app.sh': 'echo $GREETING', Dockerfile: `FROM ${world.image}\nENV GREETING=hello\nWORKDIR /app\nCOPY app.sh .\nRUN sh app.sh >said` })
  const sandbox = await run(t, Template(files).fromDockerfile(join(files.fileContextPath, 'Dockerfile')))
  assert.equal(await sh(sandbox, 'echo $(whoami) $PWD $(cat said) $(stat -c %U app.sh said)'), 'user /app hello root root')
  assert.throws(() => Template().fromDockerfile('FROM a\nFROM b'), /Multi-stage/)
  assert.equal(Template.toDockerfile(tiny().runCmd('true')), `FROM ${world.image}\nRUN true\n`)
  includes(JSON.parse(await Template.toJSON(tiny())), { fromImage: world.image, steps: [] })
})

test('each well-known image is a base', async (t) => {
  const variant = unique('v')
  const { id } = await native(`POST /v1/sandboxes/${(await create(t, world.image)).sandboxId}/snapshots`, {})
  await Promise.all(Object.entries({
    debian: Template().fromDebianImage(variant), ubuntu: Template().fromUbuntuImage(variant), fedora: Template().fromFedoraImage(variant),
    alpine: Template().fromAlpineImage(variant), archlinux: Template().fromArchImage(variant), python: Template().fromPythonImage(variant),
    node: Template().fromNodeImage(variant), 'oven/bun': Template().fromBunImage(variant),
  }).map(async ([image, template]) => {
    await native(`POST /v1/snapshots/${id}/tag`, { image: `${image}:${variant}` })
    assert.ok((await build(template)).log.includes(`FROM ${image}:${variant}`))
  }))
})

test("a build has the internet, and its template's sandboxes only if they may", async (t) => {
  const fetch = 'wget -q -O - http://one.example/'
  const { name } = await build(tiny().runCmd(`${fetch} >fetched`))
  assert.equal(await sh(await create(t, name), `cat fetched; ${fetch}`), 'outsideoutside')
  await fails((await create(t, name, { allowInternetAccess: false })).commands.run(fetch), CommandExitError)
})

test('a start command runs once, and each sandbox has its process', async (t) => {
  const serve = 'mkdir site; cat /proc/sys/kernel/random/uuid >site/index.html; exec python3 -S -m http.server -b 127.0.0.1 -d site 8000'
  const ask = 'curl -sf http://127.0.0.1:8000/'
  const { name, log } = await build(Template().fromBaseImage().setStartCmd(serve, sdk.waitForURL('http://127.0.0.1:8000/')))
  assert.doesNotMatch(log.join('\n'), /cannot be saved/)
  await Template.assignTags(name, 'copy')
  const [first, second] = await Promise.all([name, `${name}:copy`].map(async (id) => sh(await create(t, id), ask)))
  assert.match(first, /^[0-9a-f-]{36}$/)
  assert.equal(second, first)
})

test('a template is a base, with its user, variables and start command', async (t) => {
  const parent = await build(tiny().setEnvs({ WHO: 'parent' }).setUser('root').setStartCmd('echo $WHO >/started', sdk.waitForFile('/started')))
  const child = Template().fromTemplate(parent.name).runCmd('mv /started /inherited').setEnvs({ WHO: '$WHO-child' })
  assert.equal(await sh(await run(t, child), 'echo $(whoami) $(cat /inherited /started)'), 'root parent parent-child')
  const patient = Template().fromTemplate('base').setReadyCmd('echo >>tries; [ $(wc -l <tries) = 3 ]')
  assert.equal(await sh(await run(t, patient), 'wc -l <tries'), '3')
})

test('a rebuild takes the name, and reuses steps unless it skips the cache', async (t) => {
  const name = unique('t')
  const draw = (file) => `cat /proc/sys/kernel/random/uuid >${file} # ${name}`
  // On an image that no other test builds on, as skipping the cache replaces the steps that they would share.
  const first = () => Template().fromImage(`rebuilt-by-${process.env.SDK}`).runCmd(draw('first'))
  const drawn = async (...args) => lines(await run(t, ...args), 'cat first second')
  const survivor = await run(t, first().runCmd(draw('second')), name)
  const original = await lines(survivor, 'cat first second')
  const kept = async (template, options) => (await drawn(template, name, options)).map((value, i) => value === original[i])
  assert.deepEqual(await kept(first().runCmd(draw('second'))), [true, true])
  assert.deepEqual(await kept(first().skipCache().runCmd(draw('second'))), [true, false])
  assert.deepEqual(await kept(first().runCmd(draw('second')), { skipCache: true }), [false, false])
  assert.deepEqual(await lines(survivor, 'cat first second'), original)
})

test('tags are given, moved and removed', async (t) => {
  const name = unique('t')
  const version = async (id) => sh(await create(t, id), 'echo $V')
  const tags = async () => Object.fromEntries((await Template.getTags(name)).map(({ tag, buildId }) => [tag, buildId]))
  assert.deepEqual([await Template.exists(name), await Template.exists('base')], [false, true])
  const one = await build(tiny().setEnvs({ V: '1' }), `${name}:v1.0`, { tags: ['stable'] })
  const two = await build(tiny().setEnvs({ V: '2' }), name)
  assert.deepEqual(await tags(), { 'v1.0': one.buildId, stable: one.buildId, default: two.buildId })
  assert.deepEqual(await Promise.all([name, `${name}:stable`, `${name}:${one.buildId}`].map(version)), ['2', '1', '1'])

  assert.deepEqual(await Template.assignTags(name, ['stable', 'new']), { buildId: two.buildId, tags: ['stable', 'new'] })
  await Template.removeTags(name, ['v1.0', 'default'])
  assert.deepEqual(await tags(), { stable: two.buildId, new: two.buildId })
  assert.equal(await version(`${name}:stable`), '2')
  assert.deepEqual([await Template.aliasExists(name), await Template.exists(`${name}:v1.0`)], [true, false])
  await fails(Sandbox.create(`${name}:v1.0`), SandboxError, /^404/)
  await fails(Template.assignTags(`${name}:new`, 'no good'), TemplateError, /^400.*no good/)

  assert.equal(await Sandbox.deleteSnapshot(name), true)
  for (const call of [() => Template.getTags(name), () => Template.assignTags(name, 'a'), () => Template.removeTags(name, 'a')]) {
    await fails(call, TemplateError, /^404/)
  }
})

test('a build in the background shows its state and its log', async () => {
  const info = await Template.buildInBackground(tiny().skipCache().runCmd('echo out; echo err >&2'), { alias: unique('t') })
  const { status, buildID, logEntries, logs } = await ended(info)
  assert.deepEqual([status, buildID, logs.length], ['ready', info.buildId, logEntries.length])
  const messages = logEntries.map(({ message }) => message)
  assert.ok(messages.includes('out') && messages.includes('err'), messages.join('\n'))
  assert.deepEqual((await Template.getBuildStatus(info, { logsOffset: 2 })).logEntries.map(({ message }) => message), messages.slice(2))
  await fails(Template.getBuildStatus({ ...info, buildId: crypto.randomUUID() }), BuildError, /^404/)
})

test('a failure names its step, and leaves the old template', async (t) => {
  const { name } = await build(tiny().setEnvs({ V: 'old' }))
  await Promise.all([
    [tiny().setEnvs({ V: 'new' }).runCmd('echo the cause >&2; exit 3'), '2', /^\[2\/2\] RUN .*3[^]*the cause/],
    [tiny().runCmd('true', { user: 'ghost' }), '1', /ghost/],
    [tiny().setEnvs({ 'A B': 'c' }), '1', /"A B" is no name/],
    [Template().fromImage('absent'), 'base', /absent/],
    [Template().fromTemplate('absent'), 'base', /template "absent" not found/],
    [tiny().setStartCmd('echo the cause; exit 4', 'false'), 'finalize', /start command failed.*4\nthe cause/],
  ].map(async ([template, step, cause]) => {
    const { status, reason } = await ended(await Template.buildInBackground(template, name))
    assert.deepEqual([status, reason.step], ['error', step])
    assert.match(reason.message, cause)
  }))
  await fails(build(tiny().runCmd('exit 5'), name), BuildError, /RUN exit 5/)
  assert.equal(await sh(await create(t, name), 'echo $V'), 'old')
})

test('what cannot be built is refused by name', async () => {
  const image = `${world.registry}/${world.image}`
  for (const [template, cause] of [
    [Template().fromImage(image, { username: 'a', password: 'b' }), /does not support registry credentials/],
    [Template().fromAWSRegistry(image, { accessKeyId: 'a', secretAccessKey: 'b', region: 'c' }), /does not support registry credentials/],
    [Template().fromGCPRegistry(image, { serviceAccountJSON: {} }), /does not support registry credentials/],
    [Template().fromTemplate('mcp-gateway').addMcpServer('exa'), /template "mcp-gateway" not found/],
    [Template().fromTemplate('devcontainer').betaDevContainerPrebuild('/d').betaSetDevContainerStart('/d'), /template "devcontainer" not found/],
  ]) await fails(build(template), BuildError, cause)
  await fails(build(tiny(), 'no good'), BuildError, /^400.*no good/)
  await fails(build(tiny(), 'base'), BuildError, /^400.*built-in/)
  await fails(build(tiny(), unique('t'), { memoryMB: 1 }), BuildError, /^400.*memoryMB/)
})
