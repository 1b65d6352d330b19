// Package shelf counts what is in stock.
package shelf

type Item struct{ Left int }

type Shelf map[string]*Item

func New() Shelf {
	return Shelf{"tea": {Left: 12}, "mug": {Left: 3}}
}

func (s Shelf) Left(name string) int {
	return s[name].Left
}
