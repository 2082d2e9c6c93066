import assert from 'node:assert/strict';
import { createClient, createCluster, WatchError } from 'redis';

const [addr, mode] = process.argv.slice(2);
const url = `redis://${addr}`;
const client = await createClient({ url }).connect();
const other = await client.duplicate().connect();

await client.mSet({ a: '1', b: '2' });
assert.deepEqual(await Promise.all([client.incr('a'), client.incr('a'), client.mGet(['a', 'b', 'c'])]), [2, 3, ['3', '2', null]]);
assert.deepEqual(await client.multi().incr('a').get('a').exec(), [4, '4']);

await client.watch('a');
await other.incr('a');
await assert.rejects(client.multi().incr('a').exec(), WatchError);

const popped = client.blPop('queue', 0);
await other.rPush('queue', 'job');
assert.deepEqual(await popped, { key: 'queue', element: 'job' });

let hear;
const heard = new Promise((resolve) => (hear = resolve));
await other.subscribe('news', hear);
assert.equal(await client.publish('news', 'hello'), 1);
assert.equal(await heard, 'hello');

const keys = [];
for await (const batch of client.scanIterator()) keys.push(...batch);
assert.deepEqual(keys.sort(), ['a', 'b']);
assert.equal((await client.clientInfo()).id, await client.clientId());

if (mode === 'cluster') {
  const cluster = await createCluster({ rootNodes: [{ url }] }).connect();
  assert.deepEqual([await cluster.get('a'), await cluster.get('b'), cluster.masters.length], ['5', '2', 1]);
  await cluster.close();
}
await Promise.all([client.close(), other.close()]);
console.log('passed');
