package com.shop.prices;

import java.util.Map;

class PriceList {
    private final Map<String, String> written = Map.of("tea", "450", "mug", "1200");

    int cents(String item) {
        return Integer.parseInt(written.get(item));
    }
}
