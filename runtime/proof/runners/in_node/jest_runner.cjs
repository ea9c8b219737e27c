// Jest, from the results that its core gives to its command.
'use strict'
const Module = require('module')

exports.attach = (Session) => {
  const load = Module._load
  Module._load = function (request, ...rest) {
    const loaded = load.call(this, request, ...rest)
    if (request !== '@jest/core' || !loaded.runCLI) return loaded
    const runCLI = async (...given) => {
      const session = new Session()
      const ran = await loaded.runCLI(...given)
      for (const { testFilePath, testResults, testExecError, failureMessage } of ran.results.testResults) {
        if (testExecError) session.report('failed', testFilePath, '', failureMessage)
        for (const { status, ancestorTitles, title, failureMessages } of testResults) {
          const outcome = status === 'passed' || status === 'failed' ? status : 'skipped'
          session.report(outcome, testFilePath, [...ancestorTitles, title].join('::'), failureMessages.join('\n'))
        }
      }
      session.end()
      return ran
    }
    return { ...loaded, __esModule: true, runCLI }
  }
}
