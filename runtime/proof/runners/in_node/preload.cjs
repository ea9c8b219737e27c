// Runs as each Node of a check starts, and attaches the runners beside it.
'use strict'
const { openSync, readdirSync, writeSync } = require('fs')
const { stringify } = JSON
const MARK = 'IVRALO_REPORTING'
// A longer write to a pipe could be mixed with another's.
const LONGEST = 4000

// One run of a runner. A run that a test starts is that test's own business, and reports nothing.
class Session {
  #key = `${process.pid}-${Math.random()}`
  #pipe = process.env[MARK] ? null : openSync(`${__dirname}/../pipe`, 'w')

  constructor() {
    process.env[MARK] = '1'
    this.report('begin')
  }

  report(kind, file = '', title = '', message = '') {
    if (this.#pipe === null) return
    message = String(message).replace(/\x1b\[[\d;]*m/g, '').split(/\n +at /)[0].slice(0, 1500)
    const line = Buffer.from(`${stringify([this.#key, kind, file.slice(-300), title.slice(0, 300), message])}\n`)
    if (line.length > LONGEST && message) this.report(kind, file, title, message.slice(0, -100))
    else writeSync(this.#pipe, line)
  }

  end() {
    if (this.#pipe !== null) delete process.env[MARK]
    this.report('end')
    this.#pipe = null
  }
}

// A plain script fails by throwing. If a handler swallows that and it exits with 0, its session never ends.
function noticeSwallowedFailures() {
  const { emit } = process
  let hasFailed = false
  process.emit = function (event, error) {
    if ((event === 'uncaughtExceptionMonitor' || event === 'unhandledRejection') && !process.env[MARK]) {
      hasFailed = hasFailed || error?.name === 'AssertionError' || process.mainModule?.loaded === false
    }
    const isHeard = emit.apply(this, arguments)
    if (event === 'exit' && hasFailed && !process.exitCode) new Session()
    return isHeard
  }
}

if (!process.env[MARK]) {
  noticeSwallowedFailures()
  for (const name of readdirSync(__dirname)) {
    if (name.endsWith('_runner.cjs')) require(`./${name}`).attach(Session)
  }
}
