"""Says which items run low, whenever that changes."""

import json
import time
import traceback
import urllib.request

STOCK_URL = "http://stock:8081/items"


def running_low() -> list[str]:
    with urllib.request.urlopen(STOCK_URL, timeout=2) as answer:
        return [name for name, item in json.load(answer).items() if item["Left"] < 5]


known = None
while True:
    try:
        if (low := running_low()) != known:
            known = low
            print("running low:", *low)
    except OSError as error:
        print("no answer yet:", error)
    except (KeyError, ValueError):
        traceback.print_exc()
    time.sleep(1)
