<?xml version="1.0" encoding="utf-8"?>
<testsuites>
	<testsuite name="a cart" time="0.004708" disabled="0" errors="0" tests="2" failures="1" skipped="0" hostname="vm">
		<testcase name="adds up" time="0.002614" classname="test" failure="Expected values to be strictly equal:2 !== 3">
			<failure type="testCodeFailure" message="Expected values to be strictly equal:2 !== 3">
Error [ERR_TEST_FAILURE]: Expected values to be strictly equal:

2 !== 3

    at new Promise (&lt;anonymous>)
    at Array.map (&lt;anonymous>) {
  code: 'ERR_TEST_FAILURE',
  failureType: 'testCodeFailure',
  cause: AssertionError [ERR_ASSERTION]: Expected values to be strictly equal:
  
  2 !== 3
  
      at TestContext.&lt;anonymous> (/work/node/cart.test.js:6:12)
      at Test.runInAsyncScope (node:async_hooks:214:14)
      at Test.run (node:internal/test_runner/test:1047:25)
      at Test.start (node:internal/test_runner/test:944:17)
      at node:internal/test_runner/test:1440:71
      at node:internal/per_context/primordials:466:82
      at new Promise (&lt;anonymous>)
      at new SafePromise (node:internal/per_context/primordials:435:3)
      at node:internal/per_context/primordials:466:9
      at Array.map (&lt;anonymous>) {
    generatedMessage: true,
    code: 'ERR_ASSERTION',
    actual: 2,
    expected: 3,
    operator: 'strictEqual',
    diff: 'simple'
  }
}
			</failure>
		</testcase>
		<testcase name="can be empty" time="0.000206" classname="test"/>
	</testsuite>
	<testcase name="a price is known" time="0.000295" classname="test" failure="no price for &lt;mug>">
		<failure type="testCodeFailure" message="no price for &lt;mug>">
[Error [ERR_TEST_FAILURE]: no price for &lt;mug>] {
  code: 'ERR_TEST_FAILURE',
  failureType: 'testCodeFailure',
  cause: TypeError: no price for &lt;mug>
      at TestContext.&lt;anonymous> (/work/node/cart.test.js:12:9)
      at Test.runInAsyncScope (node:async_hooks:214:14)
      at Test.run (node:internal/test_runner/test:1047:25)
      at Test.processPendingSubtests (node:internal/test_runner/test:744:18)
      at Suite.postRun (node:internal/test_runner/test:1173:19)
      at Suite.run (node:internal/test_runner/test:1457:10)
      at async startSubtestAfterBootstrap (node:internal/test_runner/harness:296:3)
}
		</failure>
	</testcase>
	<testcase name="refunds" time="0.000276" classname="test" failure="Failed">
		<skipped type="todo" message="true"/>
		<failure type="testCodeFailure" message="Failed">
[Error [ERR_TEST_FAILURE]: Failed] {
  code: 'ERR_TEST_FAILURE',
  failureType: 'testCodeFailure',
  cause: AssertionError [ERR_ASSERTION]: Failed
      at TestContext.&lt;anonymous> (/work/node/cart.test.js:15:46)
      at Test.runInAsyncScope (node:async_hooks:214:14)
      at Test.run (node:internal/test_runner/test:1047:25)
      at Test.processPendingSubtests (node:internal/test_runner/test:744:18)
      at Test.postRun (node:internal/test_runner/test:1173:19)
      at Test.run (node:internal/test_runner/test:1101:12)
      at async Test.processPendingSubtests (node:internal/test_runner/test:744:7) {
    generatedMessage: true,
    code: 'ERR_ASSERTION',
    actual: undefined,
    expected: undefined,
    operator: 'fail',
    diff: 'simple'
  }
}
		</failure>
	</testcase>
	<testcase name="all else is well" time="0.000132" classname="test"/>
	<!-- tests 5 -->
	<!-- suites 1 -->
	<!-- pass 2 -->
	<!-- fail 2 -->
	<!-- cancelled 0 -->
	<!-- skipped 0 -->
	<!-- todo 1 -->
	<!-- duration_ms 196.435055 -->
</testsuites>
