// Vitest, as a reporter of its own.
'use strict'
const { realpathSync } = require('fs')
const OUTCOMES = { pass: 'passed', fail: 'failed' }

const reporterFor = (Session) => class {
  #session = new Session()

  #report(task, file, titles) {
    const { state, errors = [] } = task.result || {}
    const message = errors.map((error) => error.message).join('\n')
    if (!task.tasks) this.#session.report(OUTCOMES[state] || 'skipped', file, titles.join('::'), message)
    else if (errors.length) this.#session.report('failed', file, '', message)
    for (const inner of task.tasks || []) this.#report(inner, file, [...titles, inner.name])
  }

  onFinished(files = []) {
    for (const file of files) this.#report(file, file.filepath, [])
    this.#session.end()
  }

  // From version 4 on, only this is called.
  onTestRunEnd(modules) {
    if (modules.every((one) => one.task)) this.onFinished(modules.map((one) => one.task))
  }
}

exports.attach = (Session) => {
  const { argv } = process
  if (!/vitest(\.mjs)?$/.test(argv[1]) || !/\/vitest\/vitest\.mjs$/.test(realpathSync(argv[1]))) return
  // Vite may refuse to load a file from outside the project.
  const ours = '--reporter=data:text/javascript,export default globalThis[Symbol.for(`ivralo`)]'
  globalThis[Symbol.for('ivralo')] = reporterFor(Session)
  const usual = argv.some((word) => word.startsWith('--reporter')) ? [] : ['--reporter=default']
  argv.splice(argv.includes('--') ? argv.indexOf('--') : argv.length, 0, ...usual, ours)
}
