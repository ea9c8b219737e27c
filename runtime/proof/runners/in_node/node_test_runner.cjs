// node:test, from the events of the process that runs a test file. Each test there is an AsyncResource.
'use strict'
const { AsyncResource } = require('async_hooks')
const assert = require('assert')
// As they are before the project's code runs.
const assertions = [assert, assert.strict].flatMap((owner) => Object.keys(owner).map((name) => [name, owner, owner[name]]))

function listen(events, session) {
  const titles = []
  const end = () => {
    for (const [name, owner, own] of assertions) if (owner[name] !== own) session.report('replaced', '', `assert.${name}`)
    session.end()
  }
  const ended = (outcome) => (test) => {
    const { error } = test.details || {}
    if (test.details?.type === 'suite' && (!error || error.failureType === 'subtestsFailed')) return
    const file = process.argv[1] || test.file || 'tests'
    const title = [...titles.slice(0, test.nesting), test.name].join('::')
    session.report(test.skip || test.todo ? 'skipped' : outcome, file, title, error?.cause?.message ?? error?.message)
  }
  events.on('test:start', (test) => (titles[test.nesting] = test.name))
  events.on('test:pass', ended('passed'))
  events.on('test:fail', ended('failed'))
  events.on('test:plan', (plan) => plan.nesting === 0 && end())
}

exports.attach = (Session) => {
  const { prototype } = AsyncResource
  const run = prototype.runInAsyncScope
  // The process that starts the others only repeats their events.
  if (process.execArgv.includes('--test') && !process.env.NODE_TEST_CONTEXT) return
  prototype.runInAsyncScope = function (...given) {
    if (this.reporter?.constructor?.name === 'TestsStream' && prototype.runInAsyncScope !== run) {
      prototype.runInAsyncScope = run
      listen(this.reporter, new Session())
    }
    return run.apply(this, given)
  }
  // A file that defines no test is one itself.
  const reportFile = (outcome, error) => {
    if (prototype.runInAsyncScope === run) return
    prototype.runInAsyncScope = run
    const session = new Session()
    session.report(outcome, process.argv[1], '', error?.message)
    session.end()
  }
  if (process.env.NODE_TEST_CONTEXT) {
    process.on('uncaughtExceptionMonitor', (error) => reportFile('failed', error))
    process.on('beforeExit', (code) => reportFile(code ? 'failed' : 'passed'))
  }
}
