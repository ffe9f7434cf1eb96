// What every part of the page uses: elements, messages and the server.

export const byId = (id) => document.getElementById(id);

export function say(text) {
  byId("status").textContent = text;
}

// Wraps an action, so that its failure is shown in words.
export function reporting(action) {
  return async (...values) => {
    byId("error").textContent = "";
    try {
      await action(...values);
    } catch (error) {
      byId("error").textContent = error.message;
    }
  };
}

export async function ask(path, body) {
  const response = await fetch(path, body && { method: "POST", body }).catch(() => {
    throw new Error("The server does not answer. Check that chs serve is still running.");
  });
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.detail ?? `The server failed, with status ${response.status}.`);
}
