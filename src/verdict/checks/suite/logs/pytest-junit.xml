<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest" errors="0" failures="2" skipped="0" tests="3" time="0.082" timestamp="2026-12-31T22:51:29.528306+00:00" hostname="vm"><testcase classname="python.test_cart.Cart" name="test_adds_up" time="0.001"><failure message="AssertionError: 2 != 3">self = &lt;test_cart.Cart testMethod=test_adds_up&gt;

    def test_adds_up(self) -&gt; None:
&gt;       self.assertEqual(1 + 1, 3)
E       AssertionError: 2 != 3

python/test_cart.py:7: AssertionError</failure></testcase><testcase classname="python.test_cart.Cart" name="test_price_is_known" time="0.001"><failure message="json.decoder.JSONDecodeError: Expecting value: line 1 column 1 (char 0)">self = &lt;test_cart.Cart testMethod=test_price_is_known&gt;

    def test_price_is_known(self) -&gt; None:
&gt;       json.loads("&lt;mug&gt;")

python/test_cart.py:10: 
_ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 
/usr/local/lib/python3.11/json/__init__.py:346: in loads
    return _default_decoder.decode(s)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^
/usr/local/lib/python3.11/json/decoder.py:337: in decode
    obj, end = self.raw_decode(s, idx=_w(s, 0).end())
               ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
_ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 

self = &lt;json.decoder.JSONDecoder object at 0x7f5d961a33d0&gt;, s = '&lt;mug&gt;', idx = 0

    def raw_decode(self, s, idx=0):
        """Decode a JSON document from ``s`` (a ``str`` beginning with
        a JSON document) and return a 2-tuple of the Python
        representation and the index in ``s`` where the document ended.
    
        This can be used to decode a JSON document from a string that may
        have extraneous data at the end.
    
        """
        try:
            obj, end = self.scan_once(s, idx)
        except StopIteration as err:
&gt;           raise JSONDecodeError("Expecting value", s, err.value) from None
E           json.decoder.JSONDecodeError: Expecting value: line 1 column 1 (char 0)

/usr/local/lib/python3.11/json/decoder.py:355: JSONDecodeError</failure></testcase><testcase classname="python.test_cart.Cart" name="test_well" time="0.005" /></testsuite></testsuites>