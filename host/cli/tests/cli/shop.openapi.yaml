openapi: 3.1.0
info: { title: Shop, version: "1" }
paths:
  /shops/{shop}/orders:
    parameters:
      - &shop { name: shop, in: path, required: true, schema: { type: string } }
    get:
      operationId: listOrders
      parameters:
        - { name: limit, in: query, schema: { type: integer, maximum: 18446744073709552000 } }
      responses:
        200:
          content:
            application/json:
              schema:
                properties:
                  data: { type: array, items: { $ref: "#/components/schemas/Order" } }
    post:
      operationId: createOrder
      parameters:
        - $ref: "#/components/parameters/Key"
        - { name: X-Request-Id, in: header, description: For tracing. }
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Order" }
  /shops/{shop}/orders/{id}:
    parameters: [*shop, { <<: *shop, name: id }]
    get: { summary: One order }
    delete: { operationId: deleteOrder }
  /search:
    post: { operationId: searchOrders }
  /refunds:
    post:
      operationId: refunds.create
      parameters:
        - { name: PayPal-Request-Id, in: header, description: Kept for 72 hours., schema: { maxLength: 25 } }
  /machines:
    post:
      operationId: launchMachine
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema:
              properties:
                ClientToken: { type: string }
components:
  parameters:
    Key: { name: Idempotency-Key, in: header, schema: { type: string } }
  schemas:
    Made:
      required: [id, created_at]
      properties:
        id: { type: string, readOnly: true }
        created_at: { type: string, format: date-time, readOnly: true }
    Order:
      allOf:
        - $ref: "#/components/schemas/Made"
        - required: [sku, amount]
          properties:
            sku: { type: string }
            amount: { type: integer }
            note: { type: [string, "null"] }
            replaces: { $ref: "#/components/schemas/Order" }
