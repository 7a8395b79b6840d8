// Schemas of any library that follows Standard Schema, as Zod 4 does.

export interface StandardSchema {
  "~standard"?: {
    validate(value: unknown): { value?: unknown; issues?: unknown } | Promise<{ value?: unknown; issues?: unknown }>;
    jsonSchema?: { input(options: { target: string }): object };
  };
}

export function jsonSchemaOf(schema: StandardSchema | undefined): object | undefined {
  try {
    return schema?.["~standard"]?.jsonSchema?.input({ target: "draft-07" });
  } catch {
    // A type such as a date has no JSON Schema. Without one the guard only trusts less.
    return undefined;
  }
}

/** What the schema makes of these arguments, or nothing if they do not fit it. */
export async function parsedBy(schema: StandardSchema | undefined, args: object): Promise<object | undefined> {
  const parsed = await schema?.["~standard"]?.validate(args);
  return parsed?.issues ? undefined : (parsed?.value as object | undefined);
}
