package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"

	"example.com/stock/shelf"
)

func main() {
	log.SetFlags(log.LstdFlags | log.Lshortfile)
	items := shelf.New()
	http.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("/items", func(w http.ResponseWriter, _ *http.Request) {
		json.NewEncoder(w).Encode(items)
	})
	http.HandleFunc("/items/{name}", func(w http.ResponseWriter, r *http.Request) {
		json.NewEncoder(w).Encode(map[string]int{"left": items.Left(r.PathValue("name"))})
	})
	address := ":" + os.Getenv("PORT")
	log.Print("listening on ", address)
	log.Fatal(http.ListenAndServe(address, nil))
}
