// Sends an agent's requests for a model to foldlog's proxy, with the address that the agent gave them.

/** foldlog puts the proxy's address here. @type {{ url: string, takesOrigin: boolean }} */
const PROXY = JSON.parse("{}");

const MODEL_PATH = /(\/chat\/completions|\/responses(\/compact)?|:(stream)?(generateContent|rawPredict))$/i;
// Chat services and MCP servers have such a path too, so a header must show that it is a model's.
const ANTHROPIC_PATH = /\/messages(\/count_tokens)?$/;
// The agent may load this file again, and must not then send a request through the proxy twice.
const IS_INSTALLED = Symbol.for("foldlog.fetch-hook");

/**
 * A signature would not hold for the proxy's address, and the proxy would not know of a connection's own options.
 * @param {URL} url
 * @param {Record<string, any>} options
 */
function isForProxy(url, options) {
  const headers = new Headers(options.headers);
  const isForModel =
    MODEL_PATH.test(url.pathname) || (ANTHROPIC_PATH.test(url.pathname) && headers.has("anthropic-version"));
  const isSigned = headers.get("authorization")?.startsWith("AWS4-");
  const hasOwnConnection = options.dispatcher || options.proxy || options.tls || options.unix;
  return options.method?.toUpperCase() === "POST" && isForModel && !isSigned && !hasOwnConnection;
}

/**
 * In a thread Anthropic keeps the history, so there is none to fold. After this refusal an agent sends it whole.
 * @param {unknown} body
 */
function refuseThread(body) {
  if (typeof body !== "string" || !body.includes('"thread":{') || !JSON.parse(body).thread) return undefined;
  const details = { error_code: "thread_unsupported_request" };
  const error = { type: "invalid_request_error", message: "foldlog does not use a thread", details };
  return Response.json({ type: "error", error }, { status: 400 });
}

/**
 * @param {typeof globalThis.fetch} fetch
 * @param {unknown} _
 * @param {Parameters<typeof globalThis.fetch>} parameters
 */
function sendByProxy(fetch, _, [input, options]) {
  const isRequest = input instanceof Request;
  const address = isRequest ? input.url : String(input);
  const url = URL.canParse(address) && new URL(address);
  if (!url || !isForProxy(url, options ?? (isRequest ? input : {}))) return fetch(input, options);
  const refusal = url.pathname.endsWith("/messages") && refuseThread(options?.body);
  if (refusal) return Promise.resolve(refusal);
  const origin = PROXY.takesOrigin ? `/${url.protocol.slice(0, -1)}/${url.host}` : "";
  const target = PROXY.url + origin + url.pathname + url.search;
  return fetch(isRequest ? new Request(target, input) : target, options);
}

/**
 * An agent that cannot open a websocket to a model falls back to HTTP.
 * @param {typeof globalThis.WebSocket} WebSocket
 * @param {unknown[]} parameters
 * @param {Function} subclass
 */
function refuseModelSocket(WebSocket, parameters, subclass) {
  if (/\/responses(\?|$)/.test(String(parameters[0]))) throw new Error("foldlog does not use a websocket");
  return Reflect.construct(WebSocket, parameters, subclass);
}

export default async function foldlog() {
  if (!(IS_INSTALLED in globalThis)) {
    Reflect.set(globalThis, IS_INSTALLED, true);
    globalThis.fetch = new Proxy(globalThis.fetch, { apply: sendByProxy });
    globalThis.WebSocket &&= new Proxy(globalThis.WebSocket, { construct: refuseModelSocket });
  }
  // opencode takes this for the plugin's hooks.
  return {};
}
