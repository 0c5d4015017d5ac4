// CartPole as a simulator that calls a Rondo trainer. It needs Node 18, and no package.
//
//     rondo train examples/simulators/cartpole.yaml --stop-return 450
//     node examples/simulators/cartpole.js http://127.0.0.1:9900 8
//
// The second argument is the number of carts that play at once.

const http = require("node:http");
const { randomUUID } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");

const [address = "http://127.0.0.1:9900", carts = "1"] = process.argv.slice(2);
const agent = new http.Agent({ keepAlive: true });
const headers = { "Content-Type": "application/json" };
if (process.env.RONDO_TOKEN) headers.Authorization = `Bearer ${process.env.RONDO_TOKEN}`;

function exchange(route, body) {
  return new Promise((resolve, reject) => {
    const request = http.request(`${address}/${route}`, { method: "POST", agent, headers });
    request.on("error", reject).end(JSON.stringify(body));
    request.on("response", (response) => {
      let text = "";
      response.on("error", reject).on("data", (chunk) => (text += chunk));
      response.on("end", () => resolve({ status: response.statusCode, ...JSON.parse(text) }));
    });
  });
}

// Repeats a request until it is answered. Its seq makes it count once.
async function call(route, body) {
  for (;;) {
    const answer = await exchange(route, body).catch(() => ({ status: 503 }));
    if (answer.status === 200) return answer;
    if (answer.status === 503) await sleep(200);
    else if (answer.status === 404 && route !== "start_episode") {
      await call("start_episode", { episode_id: body.episode_id, resumed: true }); // A restart.
    } else throw new Error(answer.error);
  }
}

// The cart weighs 1 kg, and the pole 0.1 kg over 1 m. A step is 20 ms under a push of 10 N.
function advance([x, speed, angle, spin], action) {
  const [sin, cos] = [Math.sin(angle), Math.cos(angle)];
  const push = ((action === 1 ? 10 : -10) + 0.05 * spin * spin * sin) / 1.1;
  const turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - (0.1 * cos * cos) / 1.1));
  const gain = push - (0.05 * turn * cos) / 1.1;
  return [x + 0.02 * speed, speed + 0.02 * gain, angle + 0.02 * spin, spin + 0.02 * turn];
}

async function playEpisode() {
  const episode_id = randomUUID();
  await call("start_episode", { episode_id });
  let obs = Array.from({ length: 4 }, () => 0.1 * Math.random() - 0.05);
  for (let seq = 1; ; seq++) {
    const reward = seq === 1 ? 0 : 1; // What the last action earned.
    const fell = Math.abs(obs[0]) > 2.4 || Math.abs(obs[2]) > (12 * Math.PI) / 180;
    if (fell || seq > 500) {
      return call("end_episode", { episode_id, seq, obs, reward, truncated: !fell });
    }
    obs = advance(obs, (await call("get_action", { episode_id, seq, obs, reward })).action);
  }
}

for (let cart = 0; cart < Number(carts); cart++) {
  (async () => {
    for (;;) await playEpisode();
  })();
}
