module shop.test/cart

go 1.22
