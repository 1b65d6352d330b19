const { describe, it, test } = require('node:test');
const assert = require('node:assert/strict');

describe('a cart', () => {
  it('adds up', () => {
    assert.equal(1 + 1, 3);
  });
  it('can be empty', () => {});
});

test('a price is known', () => {
  throw new TypeError('no price for <mug>');
});

test('refunds', { todo: true }, () => assert.fail());

test('all else is well', () => {});
