// Spends three quarters of its time in `heavy`, and a quarter in `light`. They keep memory likewise.
globalThis.kept = [];

function spin(microseconds) {
  const used = () => process.cpuUsage().user + process.cpuUsage().system;
  const end = used() + microseconds;
  let sum = 0;
  while (used() < end) {
    for (let step = 0; step < 100_000; step++) sum ^= step;
  }
  return sum;
}

function heavy() {
  for (let at = 0; at < 300; at++) kept.push(new Array(1000).fill(at));
  spin(153_000);
}

function light() {
  for (let at = 0; at < 100; at++) kept.push(new Array(1000).fill(at));
  spin(51_000);
}

for (let round = 0; round < 10; round++) {
  heavy();
  light();
}
