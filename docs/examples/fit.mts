// An agent loop in TypeScript that `memcli fit` keeps within a budget.
// It needs no model: the replies are scripted. Run it with `node fit.mts` (Node 22.18 or later).

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

const memcli = spawn("memcli", ["fit", "--db", "agent.db"], { stdio: ["pipe", "pipe", "inherit"] });
const answers = createInterface({ input: memcli.stdout })[Symbol.asyncIterator]();

// Answers come in the order of the lines, so several conversations may call this at once.
async function ask(line: object) {
  memcli.stdin.write(JSON.stringify(line) + "\n");
  const { value, done } = await answers.next();
  if (done) throw new Error("memcli has stopped.");
  const answer = JSON.parse(value);
  if (answer.error) throw new Error(answer.error);
  return answer;
}

// Put your provider's call here. This one asks for eight logs, and then answers.
async function callModel(_messages: object[], turn: number) {
  const read = { name: "read_log", arguments: JSON.stringify({ job: turn }) };
  const message =
    turn <= 8
      ? { role: "assistant", tool_calls: [{ id: `call_${turn}`, type: "function", function: read }] }
      : { role: "assistant", content: "Every job passed." };
  return { choices: [{ message }] };
}

const session = "chat-1";
const messages: object[] = [{ role: "user", content: "Why is the build red?" }];

for (let turn = 1; ; turn++) {
  const fitted = await ask({ session, messages, budget: 2000 }); // Before each request.
  const reply = await callModel(fitted.messages, turn);
  await ask({ session, reply }); // After each request.
  console.log(`Request ${turn}: ${fitted.tokens} tokens${fitted.compacted ? ", compacted" : ""}`);

  const { message } = reply.choices[0];
  messages.push(message);
  if (!message.tool_calls) break;
  for (const call of message.tool_calls) {
    const log = `Job ${turn} passed.\n`.repeat(100);
    messages.push({ role: "tool", tool_call_id: call.id, content: log });
  }
}
memcli.stdin.end();
