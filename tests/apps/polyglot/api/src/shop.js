const { currency, pricesUrl, stockUrl } = require("./settings");

async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  return response.json();
}

exports.items = () => get(`${stockUrl}/items`);

exports.quote = async (item) => {
  const stock = await get(`${stockUrl}/items/${item}`);
  const price = await get(`${pricesUrl}/prices/${item}`);
  return { item, left: stock.left, cents: price.cents, currency };
};
