package com.shop.prices;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;

public class Server {
    public static void main(String[] args) throws IOException {
        var prices = new PriceList();
        var server = HttpServer.create(new InetSocketAddress(8082), 0);
        server.createContext("/healthz", exchange -> answer(exchange, 200, "ok"));
        server.createContext("/prices/", exchange -> {
            try {
                var item = exchange.getRequestURI().getPath().substring("/prices/".length());
                answer(exchange, 200, "{\"cents\":" + prices.cents(item) + "}");
            } catch (RuntimeException error) {
                error.printStackTrace();
                answer(exchange, 500, "internal error");
            }
        });
        server.start();
        System.out.println("listening on 8082");
    }

    private static void answer(HttpExchange exchange, int status, String body) throws IOException {
        try (exchange) {
            exchange.sendResponseHeaders(status, body.length());
            exchange.getResponseBody().write(body.getBytes());
        }
    }
}
