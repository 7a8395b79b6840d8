// Hands each request to a method of a Durable Object.

export default {
  async fetch(request, env) {
    const { object, method, args } = await request.json();
    try {
      return Response.json({ value: await env.OBJECTS.getByName(object)[method](...args) });
    } catch (error) {
      return new Response(String(error), { status: 500 });
    }
  },
};
