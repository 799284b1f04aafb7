"use strict";
// Names come from users' jobs, so they only ever go into textContent.
const jobs = JSON.parse(document.getElementById("jobs").textContent);
const hosts = [...document.querySelectorAll(".host")];

function listJobs(host, rows) {
  const list = document.getElementById("job-list").content.cloneNode(true);
  for (const row of rows) {
    const line = list.querySelector("tbody").insertRow();
    line.classList.toggle("bad", row.at(-1));
    row.slice(0, -1).forEach((value, column) => {
      const cell = line.insertCell();
      cell.textContent = value;
      cell.dataset.label = list.querySelectorAll("th")[column].textContent;
    });
  }
  if (rows.length < Number(host.dataset.used)) {
    list.querySelector("p").textContent =
      `This table lists ${rows.length} of its ${host.dataset.used} jobs: the latest bad ones and good ones.`;
  }
  host.append(list);
}

hosts.forEach((host, number) => {
  host.addEventListener("toggle", () => listJobs(host, jobs[number]), { once: true });
});

const filter = document.getElementById("filter");
filter?.addEventListener("input", () => {
  const wanted = filter.value.trim().toLowerCase();
  for (const host of hosts) {
    host.hidden = !host.querySelector(".name").textContent.toLowerCase().includes(wanted);
  }
});

for (const link of document.querySelectorAll(".suspect a")) {
  link.addEventListener("click", () => {
    Object.assign(document.querySelector(link.hash), { open: true, hidden: false });
  });
}
