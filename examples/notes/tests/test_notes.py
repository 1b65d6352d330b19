"""Asks the running application, as its users would."""

import json
import unittest
from urllib.error import HTTPError
from urllib.request import urlopen

API = "http://api"


class Notes(unittest.TestCase):
    def test_spaces_are_no_words(self) -> None:
        with urlopen(f"{API}/notes", data=json.dumps({"text": "  call   home "}).encode()) as answer:
            self.assertEqual(json.load(answer)["words"], 2)

    def test_a_missing_note_is_not_found(self) -> None:
        with self.assertRaises(HTTPError) as raised:
            urlopen(f"{API}/notes/0")
        self.assertEqual(raised.exception.code, 404)
