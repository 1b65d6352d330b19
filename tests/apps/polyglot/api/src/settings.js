const fs = require("node:fs");

const lines = fs.readFileSync("/etc/app/app.properties", "utf8").trim().split("\n");
const properties = Object.fromEntries(lines.map((line) => line.split("=")));

module.exports = {
  currency: properties.currency,
  pricesUrl: properties["prices.url"],
  stockUrl: process.env.STOCK_URL,
};
