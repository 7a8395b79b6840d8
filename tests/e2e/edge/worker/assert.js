// The part of `node:assert/strict` that the contract's runners use. They compare only plain JSON.

function fail(message) {
  throw new Error(`assertion failed: ${message}`);
}

function deepEqual(actual, expected, message = "") {
  const [got, wanted] = [actual, expected].map((value) => JSON.stringify(value));
  if (got !== wanted) fail(`${got} is not ${wanted} ${message}`);
}

export default { fail, deepEqual, equal: deepEqual, ok: (value, message) => value || fail(message) };
