import assert from 'node:assert/strict';
import { Queue, QueueEvents, Worker } from 'bullmq';

const [host, port] = process.argv[2].split(':');
const options = { connection: { host, port: Number(port) } };
const name = '{jobs}'; // as BullMQ's manual asks for on a Cluster

const queue = new Queue(name, options);
const events = new QueueEvents(name, options);
const worker = new Worker(name, async (job) => {
  if (job.name === 'retried' && job.attemptsMade < 2) throw new Error('not yet');
  return { double: 2 * job.data.n, attempts: job.attemptsMade + 1, waited: Date.now() - job.timestamp };
}, { ...options, concurrency: 4 });
await Promise.all([events.waitUntilReady(), worker.waitUntilReady()]);

const plain = await queue.addBulk(Array.from({ length: 200 }, (_, n) => ({ name: 'plain', data: { n } })));
const delayed = await queue.add('delayed', { n: 1 }, { delay: 500 });
const retried = await queue.add('retried', { n: 2 }, { attempts: 3, backoff: 50 });

for (const job of plain) assert.equal((await job.waitUntilFinished(events)).double, 2 * job.data.n);
assert.ok((await delayed.waitUntilFinished(events)).waited >= 500);
assert.equal((await retried.waitUntilFinished(events)).attempts, 3);
assert.deepEqual(await queue.getJobCounts('completed', 'failed'), { completed: 202, failed: 0 });
assert.equal((await queue.getWorkers()).length, 1);

await Promise.all([worker.close(), events.close(), queue.close()]);
console.log('passed');
