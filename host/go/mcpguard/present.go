package mcpguard

// Turns the guard's answer into a tool's result. The words are the guard's; only their place is chosen here.

import (
	"encoding/json"
	"errors"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"onceguard.invalid/onceguard"
)

// present makes a result of an error that comes with a notice, since a model is shown results and may never see an error.
func present(answer *onceguard.Answer, outputSchema any) (*mcp.CallToolResult, error) {
	if failed, ok := errors.AsType[*clientError](answer.Err); ok && answer.Notice == "" {
		return nil, failed.own
	}
	result := bodyOf(answer, outputSchema)
	if result.NeedsInput() {
		return result, nil
	}
	var content []mcp.Content
	if label := answer.Label; label == nil {
		content = append(content, result.Content...)
	} else {
		content = append(content, &mcp.TextContent{Text: label.Open})
		for _, block := range result.Content {
			content = append(content, escaped(block, label))
		}
		content = append(content, &mcp.TextContent{Text: label.Close})
	}
	if answer.Notice != "" {
		content = append(content, &mcp.TextContent{Text: answer.Notice})
	}
	if content != nil {
		result.Content = content
	}
	return result, nil
}

// bodyOf gives a result that may be changed.
func bodyOf(answer *onceguard.Answer, outputSchema any) *mcp.CallToolResult {
	if own, ok := answer.Value.(*mcp.CallToolResult); ok {
		return new(*own)
	}
	recorded, _ := answer.Value.(json.RawMessage)
	if origin := answer.Details.Origin; origin == "" || origin == "tool" {
		if result := new(mcp.CallToolResult); json.Unmarshal(recorded, result) == nil && (len(result.Content) > 0 || result.StructuredContent != nil) {
			return result
		}
	}
	bare := *answer
	bare.Label, bare.Notice = nil, ""
	result := &mcp.CallToolResult{Content: []mcp.Content{}, IsError: answer.IsError}
	if said := bare.Text(); said != "" {
		result.Content = append(result.Content, &mcp.TextContent{Text: said})
	}
	var value any
	if outputSchema != nil && json.Unmarshal(recorded, &value) == nil && fits(value, outputSchema) {
		result.StructuredContent = value
	}
	return result
}

// fits fetches nothing for a `$ref`.
func fits(value, outputSchema any) bool {
	var schema jsonschema.Schema
	if text, err := json.Marshal(outputSchema); err != nil || json.Unmarshal(text, &schema) != nil {
		return false
	}
	resolved, err := schema.Resolve(nil)
	return err == nil && resolved.Validate(value) == nil
}

func escaped(block mcp.Content, label *onceguard.Label) mcp.Content {
	switch block := block.(type) {
	case *mcp.TextContent:
		text := *block
		text.Text = label.Escape(text.Text)
		return &text
	case *mcp.ResourceLink:
		link := *block
		link.URI, link.Name = label.Escape(link.URI), label.Escape(link.Name)
		link.Title, link.Description = label.Escape(link.Title), label.Escape(link.Description)
		return &link
	case *mcp.EmbeddedResource:
		if block.Resource != nil {
			embedded, resource := *block, *block.Resource
			resource.URI, resource.Text = label.Escape(resource.URI), label.Escape(resource.Text)
			embedded.Resource = &resource
			return &embedded
		}
	}
	return block
}
