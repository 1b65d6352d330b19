import json
import unittest


class Cart(unittest.TestCase):
    def test_adds_up(self) -> None:
        self.assertEqual(1 + 1, 3)

    def test_price_is_known(self) -> None:
        json.loads("<mug>")

    def test_well(self) -> None:
        pass
