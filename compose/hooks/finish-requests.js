// Left alone, a stopping webhook processor reports ready and accepts requests until it exits, so
// the last few fail. With these hooks it leaves the pool first and answers what it has accepted.
const { setTimeout: sleep } = require('node:timers/promises');

// nginx sends a request just after asking for readiness; this is ample for those under way.
const LEAVE_MILLISECONDS = 1000;

const openResponses = new Set();
let server;
let leaving = false;

function watchRequests(n8nServer) {
  server = n8nServer.server;
  server.removeListener('request', n8nServer.app);
  server.on('request', (request, response) => {
    if (leaving && request.url === '/healthz/readiness') {
      response.writeHead(503).end();
      return;
    }
    openResponses.add(response);
    response.once('close', () => openResponses.delete(response));
    n8nServer.app(request, response);
  });
}

// An MCP client's event stream never ends by itself.
const willEnd = (response) => !`${response.getHeader('content-type')}`.includes('event-stream');

async function finishRequests() {
  if (!server) return; // stopped while booting
  leaving = true;
  await sleep(LEAVE_MILLISECONDS);
  server.close();
  do await sleep(100);
  while ([...openResponses].some(willEnd));
}

module.exports = { n8n: { ready: [watchRequests], stop: [finishRequests] } };
