// Drives the npm package e2b as a program of its users would, and prints what it has measured as JSON.
import { createRequire } from "node:module"

const [sdk, samples, crowd] = process.argv.slice(2)
const require = createRequire(import.meta.url)
const { Sandbox } = require(sdk)

const launch = async (index) => {
  const sandbox = await Sandbox.create()
  const { stdout } = await sandbox.commands.run(`echo ${index} $E2B_SANDBOX_ID`)
  if (stdout !== `${index} ${sandbox.sandboxId}\n`) throw new Error(`sandbox ${index} printed ${stdout}`)
  return sandbox
}

const nanoseconds = async (work) => {
  const began = process.hrtime.bigint()
  await work()
  return Number(process.hrtime.bigint() - began)
}

const report = { version: require(`${sdk}/package.json`).version, starts: [], commands: [], failures: [] }
await (await launch(0)).kill() // which makes the template
for (let i = 0; i < Number(samples); i++) {
  let sandbox
  report.starts.push(await nanoseconds(async () => (sandbox = await launch(i))))
  report.commands.push(await nanoseconds(() => sandbox.commands.run("true")))
  await sandbox.kill()
}

const forAll = async (items, work) => {
  const results = await Promise.allSettled(items.map(work))
  report.failures.push(...results.filter((r) => r.status === "rejected").map((r) => String(r.reason)))
  return results.filter((r) => r.status === "fulfilled").map((r) => r.value)
}

let live
report.crowd = await nanoseconds(async () => (live = await forAll([...Array(Number(crowd)).keys()], launch)))
await forAll(live, async (sandbox) => {
  await sandbox.files.write("id", sandbox.sandboxId)
  if ((await sandbox.files.read("id")) !== sandbox.sandboxId) throw new Error("a file came back changed")
})
await forAll(live, async (sandbox) => {
  if (!(await sandbox.kill())) throw new Error("a sandbox had gone")
})
console.log(JSON.stringify(report))
