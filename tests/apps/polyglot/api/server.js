const http = require("node:http");
const shop = require("./lib/shop");

async function answer(path) {
  if (path === "/healthz") return "ok";
  if (path === "/items") return shop.items();
  if (path.startsWith("/quote/")) return shop.quote(path.slice("/quote/".length));
}

http
  .createServer(async (request, response) => {
    try {
      const body = await answer(request.url);
      response.writeHead(body ? 200 : 404).end(JSON.stringify(body));
    } catch (error) {
      console.error(error);
      response.writeHead(500).end("internal error");
    }
  })
  .listen(3000, () => console.log("listening on 3000"));
