// A Chinese sentence for each code of the server's errors, warnings and refusals. `{}` is the message's subject.
// The server's own English is shown beneath it, and by itself on the English page.

export const MESSAGES = {
  // Why a run failed
  max_steps: "已达到步数上限，任务尚未完成。可以发消息让它继续，或调高 --max-steps。",
  timeout: "已达到时间上限，任务尚未完成。可以发消息让它继续，或调高 --timeout。",
  max_tokens: "回答达到了长度上限，没有写完。",
  max_total_tokens: "这个任务的 token 预算已用完。",
  max_batch_tokens: "这批任务的 token 预算已用完。",
  repeating: "模型一直在重复同样的调用，已被停止。请换个说法，或换一个模型。",
  no_answer: "模型没有给出所要求的回答。",
  invalid_output: "模型的回答不符合所要求的格式。",
  empty_reply: "模型的回复是空的。请重试。",
  broken_reply: "模型的回复中途断开了。请重试。",
  malformed_reply: "无法读懂模型的回复。请重试，或换一个模型。",
  endless_reply: "模型的回复停不下来，已被中止。",
  filtered: "模型服务商的内容过滤拦下了这次请求。请换个说法。",
  model_failed: "调用模型失败。请根据下面的原因检查模型、密钥、余额或网络。",
  write_failed: "有一次写入操作失败、未发出或结果不明。无论回答怎么说，都请核实任务是否真的完成。",
  check_failed: "回答没有通过为这个任务设置的检查，请不要直接采用。",
  diverged: "程序的执行过程与之前的记录不一致，已被停止。",
  bad_setup: "配置有误，任务无法进行。",
  thread_busy: "这个对话正在处理另一条消息。请等它结束后再发送。",
  store_failed: "无法读写保存对话的数据库。",
  unavailable: "服务暂时不可用。请稍后重试。",
  internal: "发生了内部错误，详情见 tooldeck serve 的日志。",

  // Servers and their tools
  server_unavailable: "服务器“{}”不可用，它的工具暂时无法使用。",
  server_busy: "另一个任务正在使用服务器“{}”，因此它的请求被拒绝了。请稍后重试。",
  server_too_noisy: "服务器“{}”发来的日志或进度太多，只显示了一部分。",
  tools_left_out: "有些工具没有提供给模型。",
  restriction_unused: "配置中有一条限制没有生效，请检查配置。",
  scope_matches_nothing: "限定的工具范围没有匹配到任何工具。",
  secret_hidden: "内容中有密钥，已被隐藏；显示的占位符不是真实的值。",
  skill_left_out: "有一个技能无法读取，已跳过。",

  // Calls
  approved_early: "对“{}”的调用已批准，将在前面的调用处理完后执行。",
  edit_unusable: "修改后的参数无法使用，因此没有调用“{}”。",
  no_second_opinion: "未能让模型复核对“{}”的调用，因此需要你来决定。",
  not_sent_again: "之前的尝试已经调用过“{}”，因此没有再次发送。",
  earlier_writes: "之前的尝试已经执行过写入操作，这里不一定全部列出。",
  outcome_unknown: "对“{}”的调用已发出，但结果不明。请确认是否已生效。",
  call_in_answer: "回答看起来像是在调用一个未提供的工具，实际上没有执行任何操作。",

  // Models and their context
  fallback_used: "主模型出了问题，已改用备用模型 {}。",
  rate_limited: "模型 {} 达到了服务商的频率限制，任务等待了一段时间。",
  setting_left_out: "模型不支持某项设置，该设置没有生效。",
  images_left_out: "有图片没有提供给模型。",
  answer_cut: "回答达到了长度上限，并不完整。",
  turns_left_out: "对话太长，较早的部分没有完整提供给模型。",
  turns_summarised: "对话太长，较早的部分已被压缩成摘要。",
  results_shortened: "工具的结果太长，较早的结果在提供给模型时被截短了。",
  summary_cut: "较早的对话太长，摘要中省略了一部分。",
  summary_failed: "未能为较早的对话生成摘要，之后会再试。",

  // Programs
  program_set_aside: "模板的程序已被停用，任务改由模型完成。要恢复使用，请按下面的原因处理。",
  program_handed_over: "模板的程序没有做完，已交给模型继续。原因如下。",
  program_failed: "模板的程序运行出错，已交给模型继续。错误如下。",
  program_result_changed: "工具返回的结果与编译程序时的不一样，程序已停下，交给模型继续。",
  program_write_unlisted: "模板的程序要调用“{}”，但它没有声明这项写入操作，因此没有调用，已交给模型继续。",
  program_call_edited: "程序的一次调用被修改过，因此余下的部分已交给模型继续。",
  program_call_denied: "程序对“{}”的调用被拒绝了，没有执行，已交给模型继续。",
  program_output_invalid: "程序的结果不符合所要求的格式，已交给模型继续。",
  program_check_failed: "程序的回答没有通过为这个任务设置的检查，已交给模型继续。",

  // Files
  file_partly_read: "“{}”中有一部分没有被读取。如果那部分很重要，请单独添加。",
  file_paged: "“{}”太长，模型先拿到了开头，其余部分按需读取。",
  file_too_large: "“{}”太大了。请拆分或缩小后再添加。",
  file_unsupported: "无法读取“{}”的格式。请另存为 PNG 或 JPEG 图片、普通 PDF、Word（.docx）或 UTF-8 文本。",
  file_locked: "“{}”设有密码。请另存一份没有密码的。",
  file_damaged: "“{}”已损坏或无法解析。请重新保存后再添加。",
  file_without_text: "“{}”中没有可读取的文字。如果是扫描件，请先做文字识别（OCR）。",

  // Requests
  bad_value: "“{}”的值不符合要求。",
  task_too_long: "消息太长了。请把一部分内容放进文件。",
  no_such_template: "找不到模板“{}”。",
  no_such_thread: "这个对话已被删除，或从未存在。",
  not_waiting: "该调用已不在等待批准，没有执行任何操作。",
  server_changed: "暂停之后，服务器“{}”的配置或工具变了，因此没有执行。请恢复原样，或拒绝这次调用。",

  // A refusal with no code goes by its HTTP status
  400: "请求有误，没有执行。",
  403: "没有权限执行这个操作。",
  404: "要找的内容已不存在。",
  409: "这个操作与正在进行的另一个操作冲突。请稍后重试。",
  413: "消息和文件合计太大了。请减少一些再发送。",
  422: "填写的内容不符合要求。",
  429: "同时进行的任务已达上限。请稍后重试。",
  503: "服务暂时不可用。请稍后重试。",

  // And any other message by where it is shown
  error: "操作没有成功，原因如下。",
  warning: "请留意下面的提示。",
  reason: "这次调用需要你确认，原因如下。",
  server: "这个服务器的问题如下。",
};
