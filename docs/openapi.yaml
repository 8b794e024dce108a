openapi: 3.0.3
info:
  title: hallpass admin API
  version: "1"
  description: >-
    Served on the Unix socket admin.sock without a token, and on admin.listen with one. x-scope is the scope that a
    token needs: every token has probe and read, and admin has all. metrics.listen serves the probe routes to anyone.
servers:
  - url: http://127.0.0.1:9465
security:
  - bearer: []

paths:
  /v1/grants:
    post:
      operationId: createGrant
      summary: Issue a grant
      x-scope: issue
      requestBody: {$ref: "#/components/requestBodies/GrantRequest"}
      responses:
        "201": {$ref: "#/components/responses/GrantWithToken"}
        "409": {$ref: "#/components/responses/Problem"}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: listGrants
      summary: List grants, the oldest first
      x-scope: read
      parameters:
        - {$ref: "#/components/parameters/Task"}
        - {name: state, in: query, schema: {$ref: "#/components/schemas/GrantState"}}
        - {$ref: "#/components/parameters/After"}
        - {$ref: "#/components/parameters/Limit"}
      responses:
        "200": {$ref: "#/components/responses/Grants"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/grants/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: showGrant
      summary: Show a grant
      x-scope: read
      responses:
        "200": {$ref: "#/components/responses/Grant"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: revokeGrant
      summary: Revoke a grant and its descendants
      x-scope: issue
      responses:
        "200": {$ref: "#/components/responses/Revoked"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/grants/{id}/tree:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: showTree
      summary: List a grant's root and all the root's descendants
      x-scope: read
      responses:
        "200": {$ref: "#/components/responses/Tree"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/grants/{id}/rules:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: addRules
      summary: Add allow rules
      x-scope: issue
      requestBody: {$ref: "#/components/requestBodies/Rules"}
      responses:
        "200": {$ref: "#/components/responses/Grant"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/grants/{id}/extend:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: extendGrant
      summary: Move a grant's end
      x-scope: issue
      requestBody: {$ref: "#/components/requestBodies/Extension"}
      responses:
        "200": {$ref: "#/components/responses/Grant"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/grants/{id}/rotate:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: rotateToken
      summary: Replace a grant's token
      x-scope: issue
      responses:
        "200": {$ref: "#/components/responses/GrantWithToken"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/grants/{id}/suspend:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: suspendGrant
      summary: Hold a grant and its descendants
      x-scope: issue
      responses:
        "200": {$ref: "#/components/responses/Grant"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/grants/{id}/resume:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: resumeGrant
      summary: Undo a suspension
      x-scope: issue
      responses:
        "200": {$ref: "#/components/responses/Grant"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/tasks/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    delete:
      operationId: revokeTask
      summary: Revoke every grant of a task
      x-scope: issue
      responses:
        "200": {$ref: "#/components/responses/Revoked"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/runs:
    post:
      operationId: startRun
      summary: Issue the grant of `run --attach`; needs descriptors passed on the Unix socket
      x-scope: issue
      requestBody: {$ref: "#/components/requestBodies/GrantRequest"}
      responses:
        "201": {$ref: "#/components/responses/GrantWithToken"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/runs/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: rejoinRun
      summary: Attach a run again after a restart; needs descriptors passed on the Unix socket
      x-scope: issue
      responses:
        "200": {$ref: "#/components/responses/Grant"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/lockdown:
    get:
      operationId: showLockdown
      summary: Show the lockdown
      x-scope: read
      responses:
        "200": {$ref: "#/components/responses/Lockdown"}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: imposeLockdown
      summary: Cut and refuse everything
      x-scope: admin
      responses:
        "200": {$ref: "#/components/responses/Lockdown"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: liftLockdown
      summary: Lift the lockdown
      x-scope: admin
      responses:
        "200": {$ref: "#/components/responses/Lockdown"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/approvals:
    get:
      operationId: listApprovals
      summary: List held requests, and requests for more access
      x-scope: read
      parameters:
        - {$ref: "#/components/parameters/Task"}
        - {name: state, in: query, schema: {$ref: "#/components/schemas/ApprovalState"}}
        - {$ref: "#/components/parameters/After"}
        - {$ref: "#/components/parameters/Limit"}
      responses:
        "200": {$ref: "#/components/responses/Approvals"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/approvals/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: showApproval
      summary: Show a request
      x-scope: read
      responses:
        "200": {$ref: "#/components/responses/Approval"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/approvals/{id}/approve:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: approve
      summary: Let a held request pass, or add a request's rules to its grant
      x-scope: approve
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                for: {$ref: "#/components/schemas/Duration"}
      responses:
        "200": {$ref: "#/components/responses/Approval"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/approvals/{id}/reject:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: reject
      summary: Reject a request
      x-scope: approve
      responses:
        "200": {$ref: "#/components/responses/Approval"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/audit/checkpoint:
    get:
      operationId: showCheckpoint
      summary: Show the log's latest checkpoint, a signed note
      x-scope: read
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/audit/consistency:
    get:
      operationId: proveConsistency
      summary: Prove that one checkpoint extends another
      x-scope: read
      parameters:
        - {name: from, in: query, required: true, schema: {type: integer}}
        - {name: to, in: query, required: true, schema: {type: integer}}
      responses:
        "200": {$ref: "#/components/responses/Consistency"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/events:
    get:
      operationId: followEvents
      summary: Follow the audit log
      x-scope: read
      parameters:
        - {name: Last-Event-ID, in: header, schema: {type: integer}, description: Beats after and last}
        - {name: after, in: query, schema: {type: integer}, description: Start after this seq}
        - {name: last, in: query, schema: {type: integer}, description: Start this many records back}
        - {name: type, in: query, schema: {type: string}, description: Record types with commas between}
        - {$ref: "#/components/parameters/Task"}
        - {name: verdict, in: query, schema: {type: string, enum: [allow, deny, error]}}
        - {name: reason, in: query, schema: {type: string}}
        - {name: host, in: query, schema: {type: string}, description: A rule as in a deny list}
      responses:
        "200": {$ref: "#/components/responses/Events"}
        default: {$ref: "#/components/responses/Problem"}
  /metrics:
    get:
      operationId: showMetrics
      summary: Show metrics in Prometheus's text format
      x-scope: probe
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Problem"}
  /healthz:
    get:
      operationId: checkHealth
      summary: Show that the server answers
      x-scope: probe
      responses:
        "200": {$ref: "#/components/responses/Status"}
        default: {$ref: "#/components/responses/Problem"}
  /readyz:
    get:
      operationId: checkReadiness
      summary: Show that the server can take work
      x-scope: probe
      responses:
        "200": {$ref: "#/components/responses/Status"}
        default: {$ref: "#/components/responses/Problem"}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}

  parameters:
    Id: {name: id, in: path, required: true, schema: {type: string}}
    Task: {name: task, in: query, schema: {type: string}}
    After: {name: after, in: query, schema: {type: string}, description: The next of the page before}
    Limit: {name: limit, in: query, schema: {type: integer, minimum: 1, default: 100}}

  requestBodies:
    GrantRequest:
      required: true
      content: {application/json: {schema: {$ref: "#/components/schemas/GrantRequest"}}}
    Rules:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [allow]
            properties:
              allow: {type: array, items: {$ref: "#/components/schemas/RuleRequest"}}
              ttl: {$ref: "#/components/schemas/Duration"}
    Extension:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [ttl]
            properties:
              ttl: {$ref: "#/components/schemas/Duration"}

  responses:
    Problem:
      description: An RFC 9457 problem document
      content:
        application/problem+json:
          schema:
            type: object
            required: [status, reason, detail]
            properties:
              status: {type: integer}
              reason: {type: string}
              detail: {type: string}
    Grant:
      description: The grant
      content: {application/json: {schema: {$ref: "#/components/schemas/Grant"}}}
    GrantWithToken:
      description: The grant with its token, which is shown this once
      content:
        application/json:
          schema:
            allOf:
              - {$ref: "#/components/schemas/Grant"}
              - {$ref: "#/components/schemas/Credentials"}
    Grants:
      description: A page of grants
      content:
        application/json:
          schema:
            type: object
            properties:
              items: {type: array, items: {$ref: "#/components/schemas/Grant"}}
              next: {type: string, nullable: true}
    Tree:
      description: The grants of one delegation, the oldest first
      content:
        application/json:
          schema:
            type: object
            properties:
              items: {type: array, items: {$ref: "#/components/schemas/Relative"}}
              next: {type: string, nullable: true}
    Revoked:
      description: The ids of the grants that this call ended
      content:
        application/json:
          schema:
            type: object
            properties:
              revoked: {type: array, items: {type: string}}
    Lockdown:
      description: The lockdown
      content:
        application/json:
          schema:
            type: object
            properties:
              "on": {type: boolean}
              actor: {type: string, nullable: true}
              since: {type: string, format: date-time, nullable: true}
              runs_behind: {type: boolean, description: A stopped or busy run has yet to follow the change}
    Approval:
      description: The request
      content: {application/json: {schema: {$ref: "#/components/schemas/Approval"}}}
    Approvals:
      description: A page of requests
      content:
        application/json:
          schema:
            type: object
            properties:
              items: {type: array, items: {$ref: "#/components/schemas/Approval"}}
              next: {type: string, nullable: true}
    Consistency:
      description: An RFC 6962 consistency proof, as base64 hashes
      content:
        application/json:
          schema:
            type: object
            properties:
              from: {type: integer}
              to: {type: integer}
              proof: {type: array, items: {type: string}}
    Events:
      description: Server-sent events, each with a record as its data and the seq as its id
      content: {text/event-stream: {schema: {type: string}}}
    Text:
      description: Plain text
      content: {text/plain: {schema: {type: string}}}
    Status:
      description: All is well
      content:
        application/json:
          schema:
            type: object
            properties:
              status: {type: string}

  schemas:
    Duration: {type: string, example: 1h30m}
    Size: {oneOf: [{type: integer}, {type: string, example: 10MB}]}
    GrantState: {type: string, enum: [active, suspended, expired, revoked]}
    ApprovalState: {type: string, enum: [pending, approved, rejected, expired]}
    RuleRequest:
      oneOf:
        - {type: string}
        - type: object
          required: [rule]
          properties:
            rule: {type: string}
            ttl: {$ref: "#/components/schemas/Duration"}
            max_uses: {type: integer}
    Rule:
      type: object
      required: [rule]
      properties:
        rule: {type: string}
        expires_at: {type: string, format: date-time}
        max_uses: {type: integer}
    Limits:
      type: object
      properties:
        requests_per_second: {type: integer}
        max_connections: {type: integer}
        max_requests: {type: integer}
        max_bytes_up: {$ref: "#/components/schemas/Size"}
        max_bytes_down: {$ref: "#/components/schemas/Size"}
        max_model_tokens: {type: integer}
    GrantRequest:
      additionalProperties: false
      type: object
      required: [task]
      properties:
        task: {type: string, pattern: "^[A-Za-z0-9._-]{1,128}$"}
        ttl: {$ref: "#/components/schemas/Duration"}
        allow: {type: array, items: {$ref: "#/components/schemas/RuleRequest"}}
        deny: {type: array, items: {type: string}}
        profile: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        sources: {type: array, items: {type: string}}
        sandbox_address:
          type: string
          description: Connections from it need no token. While another live grant has it, the answer is 409 address_in_use.
        secrets: {type: array, items: {type: string}}
        ask: {type: array, items: {type: string}}
        unlisted: {type: string, enum: [deny, ask, report]}
        inspect: {type: boolean}
        delegation_depth: {type: integer}
        limits: {$ref: "#/components/schemas/Limits"}
    Grant:
      type: object
      required: [id, task, state, created_at, expires_at]
      properties:
        id: {type: string}
        task: {type: string}
        state: {$ref: "#/components/schemas/GrantState"}
        created_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time}
        ended_at: {type: string, format: date-time}
        abridged: {type: boolean, description: "It has ended, and the store did not give its terms"}
        allow: {type: array, items: {$ref: "#/components/schemas/Rule"}}
        deny: {type: array, items: {type: string}}
        labels: {type: object, additionalProperties: {type: string}}
        sources: {type: array, items: {type: string}}
        sandbox_address: {type: string}
        secrets: {type: array, items: {type: string}}
        ask: {type: array, items: {type: string}}
        unlisted: {type: string, enum: [deny, ask, report]}
        inspect: {type: boolean}
        limits: {$ref: "#/components/schemas/Limits"}
        used: {$ref: "#/components/schemas/Used"}
        parent: {type: string, nullable: true}
        profile: {type: string, nullable: true}
        issued_by: {type: string}
        delegation_depth: {type: integer}
    Used:
      type: object
      properties:
        requests: {type: integer}
        bytes_up: {type: integer}
        bytes_down: {type: integer}
        model_tokens: {type: integer}
        uses: {type: object, additionalProperties: {type: integer}}
    Credentials:
      type: object
      properties:
        token: {type: string}
        proxy_url: {type: string}
        ca: {type: string, description: "The inspection CA's certificate as PEM, if inspection is on"}
        env: {type: object, additionalProperties: {type: string}}
    Relative:
      type: object
      properties:
        id: {type: string}
        task: {type: string}
        parent: {type: string, nullable: true}
        state: {$ref: "#/components/schemas/GrantState"}
        expires_at: {type: string, format: date-time}
    Approval:
      type: object
      properties:
        id: {type: string}
        kind: {type: string, enum: [rules, request], description: 'rules has allow, ttl and why; request is held'}
        grant: {type: string}
        task: {type: string}
        root_grant: {type: string}
        root_task: {type: string}
        state: {$ref: "#/components/schemas/ApprovalState"}
        allow: {type: array, items: {type: string}}
        ttl: {$ref: "#/components/schemas/Duration"}
        why: {type: string, description: The task's own words}
        request:
          type: object
          properties:
            method: {type: string}
            host: {type: string}
            port: {type: integer}
            path: {type: string, nullable: true, description: 'Null for a tunnel, as the digests are'}
            actions: {type: array, items: {type: string}}
            more_actions: {type: integer, description: How many actions are left out}
            target_sha256: {type: string, nullable: true}
            body_sha256: {type: string, nullable: true}
        arguments:
          type: array
          nullable: true
          description: While it is pending, for the scope approve. Null at a node that has not heard them.
          items:
            type: object
            properties:
              of: {type: string, description: 'An action, query or body'}
              text: {type: string}
              bytes: {type: integer, description: The size of the original}
              cut: {type: boolean}
        rules: {type: array, items: {type: string}, description: What an approval for a time covers}
        node: {type: string, description: 'In a fleet, where it was asked'}
        client_left: {type: boolean}
        used_at: {type: string, format: date-time}
        for: {$ref: "#/components/schemas/Duration"}
        until: {type: string, format: date-time}
        cause: {type: string, description: Why it has expired}
        requested_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time}
        decided_by: {type: string}
        decided_at: {type: string, format: date-time}
