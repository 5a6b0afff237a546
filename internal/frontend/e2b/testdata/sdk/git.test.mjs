import assert from 'node:assert/strict'

import { create, fails, includes, sdk, startServer, test } from './sdk.mjs'

const { CommandExitError, GitAuthError, GitUpstreamError } = sdk
const author = { authorName: 'Ann', authorEmail: 'ann@test.example' }

test('commits, branches and settings', async (t) => {
  const { git, files } = await create(t)
  await fails(git.status('/tmp'), CommandExitError)
  await git.init('repo', { initialBranch: 'main' })
  await git.configureUser('Ann Other', author.authorEmail)
  await git.setConfig('a.b', 'c', { scope: 'local', path: 'repo' })
  assert.deepEqual([await git.getConfig('user.name'), await git.getConfig('a.b')], ['Ann Other', undefined])
  assert.equal(await git.getConfig('a.b', { scope: 'local', path: 'repo' }), 'c')

  await files.write([{ path: 'repo/a', data: 'first' }, { path: 'repo/b', data: '' }])
  await git.add('repo', { files: ['a'] })
  includes(await git.status('repo'), { currentBranch: 'main', stagedCount: 1, untrackedCount: 1 })
  await git.commit('repo', "it's the first")
  await git.createBranch('repo', 'side')
  await files.write('repo/a', 'second')
  await git.commit('repo', 'empty', { allowEmpty: true })
  await git.add('repo')
  await git.reset('repo', { mode: 'mixed' })
  await git.restore('repo', { paths: ['a'] })
  assert.equal(await files.read('repo/a'), 'first')

  await git.checkoutBranch('repo', 'main')
  await fails(git.deleteBranch('repo', 'side'), CommandExitError)
  await git.deleteBranch('repo', 'side', { force: true })
  await fails(git.checkoutBranch('repo', 'side'), CommandExitError)
  assert.deepEqual(await git.branches('repo'), { branches: ['main'], currentBranch: 'main' })
})

test('clone, push and pull with credentials', async (t) => {
  const sandbox = await create(t)
  const { git, files } = sandbox
  const [host, login] = ['127.0.0.1:8000', { username: 'ann', password: 'secret' }]
  const url = `http://${host}/shared.git`
  await startServer(sandbox, 'githost.py')
  await git.init('/tmp/shared.git', { bare: true, initialBranch: 'main' })
  await git.init('mine', { initialBranch: 'main' })
  await git.commit('mine', 'first', { ...author, allowEmpty: true })
  await git.remoteAdd('mine', 'origin', url)
  await fails(git.push('mine'), GitUpstreamError)
  await fails(git.pull('mine'), GitUpstreamError)
  await fails(git.push('mine', { remote: 'origin', branch: 'main' }), GitAuthError)
  await git.push('mine', { branch: 'main', ...login })

  await fails(git.clone(url, { ...login, password: 'wrong' }), GitAuthError)
  await git.clone(url, login)
  assert.deepEqual([await git.remoteGet('shared', 'origin'), await git.remoteGet('shared', 'absent')], [url, undefined])
  await fails(git.pull('shared'), GitAuthError)

  await files.write('mine/news', 'pushed')
  await git.add('mine')
  await git.commit('mine', 'second', author)
  await git.dangerouslyAuthenticate({ ...login, host, protocol: 'http' })
  await git.push('mine')
  await git.pull('shared')
  assert.equal(await files.read('shared/news'), 'pushed')
})
