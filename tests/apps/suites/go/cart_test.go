package cart

import "testing"

func TestCart(t *testing.T) {
	t.Run("adds up", func(t *testing.T) {
		t.Log("adding")
		t.Errorf("got %d,\nwant 3", 1+1)
	})
	t.Run("can be empty", func(t *testing.T) { t.Log("it is") })
}

func TestPriceIsKnown(t *testing.T) {
	var prices map[string]int
	prices["mug"] = 1
}
