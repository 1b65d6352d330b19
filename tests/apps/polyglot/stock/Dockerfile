FROM golang:1.26 AS build
WORKDIR /go/src/app
COPY . .
RUN go build -o /stock .

FROM scratch
COPY --from=build /stock /stock
CMD ["/stock"]
