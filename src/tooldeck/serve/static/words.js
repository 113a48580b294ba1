// Every word of the page, in English and Chinese. An element names its word in a data attribute.

import { MESSAGES } from "./messages.js";
import { inBrowser } from "./storage.js";

const WORDS = {
  otherLanguage: ["中文", "English"],
  theme: ["Light or dark", "浅色或深色"],
  newChat: ["New chat", "新对话"],
  conversations: ["Conversations", "对话列表"],
  noThreads: ["Conversations will appear here.", "对话会显示在这里。"],
  today: ["Today", "今天"],
  week: ["Last 7 days", "最近 7 天"],
  yesterday: ["Yesterday", "昨天"],
  findThreads: ["Find a conversation", "查找对话"],
  noMatches: ["No conversation matches.", "没有匹配的对话。"],
  rename: ["Rename", "重命名"],
  title: ["Title", "标题"],
  threadId: ["Its name for --thread:", "用于 --thread 的名称："],
  save: ["Save", "保存"],
  more: ["Show more", "显示更多"],
  delete: ["Delete", "删除"],
  deleteTitle: ["Delete this conversation?", "删除这个对话？"],
  cancel: ["Cancel", "取消"],
  close: ["Close", "关闭"],
  welcome: ["What needs doing?", "需要做些什么？"],
  welcomeHint: ["Say it in plain words, or start from a template.", "直接说出你的需求，或从模板开始。"],
  message: ["Message", "输入消息"],
  messageForFiles: ["Say what to do with the files", "说说要如何处理这些文件"],
  attach: ["Attach files", "添加文件"],
  removeFile: ["Remove", "移除"],
  dropFiles: ["Drop files to attach them", "松开即可添加文件"],
  fileTooLarge: ["“{}” is over the limit of 20 MB. Split it, or scale it down.", "“{}”超过了 20 MB 的上限。请拆分或压缩。"],
  filesTooLarge: ["“{}” does not fit: a message's files may come to 23 MB.", "无法添加“{}”：每条消息的文件合计最多 23 MB。"],
  tooManyFiles: ["“{}” does not fit: a message may have 20 files.", "无法添加“{}”：每条消息最多 20 个文件。"],
  fileEmpty: ["“{}” is empty.", "“{}”是空文件。"],
  fileUnreadable: ["“{}” cannot be read. If it is a folder, give the files in it.", "无法读取“{}”。如果是文件夹，请添加其中的文件。"],
  send: ["Send", "发送"],
  stop: ["Stop", "停止"],
  copy: ["Copy", "复制"],
  working: ["Working", "处理中"],
  stopped: ["Stopped.", "已停止。"],
  offline: ["The server cannot be reached. Is tooldeck serve running?", "无法连接服务器。tooldeck serve 是否在运行？"],
  "offline.sendsLater": [
    "The server cannot be reached. This will be sent when it is back, unless you change it first.",
    "无法连接服务器。连接恢复后会自动发送；如果你在此之前做了修改，则不会发送。",
  ],
  "offline.stopsLater": [
    "The server cannot be reached. The run will be stopped when it is back.",
    "无法连接服务器。连接恢复后会立即停止这个任务。",
  ],
  arrivedAfterAll: [
    "What you sent earlier did reach the server. Your changes since then have not been sent.",
    "你之前发送的内容其实已经到达服务器。此后的修改尚未发送。",
  ],
  brokeOff: ["The connection to the server broke off.", "与服务器的连接中断了。"],
  toTheEnd: ["Go to the end", "跳到末尾"],
  reconnecting: ["The connection is lost. Trying again", "连接已断开，正在重连"],
  waitsForAnswer: ["Waiting for your answer", "等待你的回答"],
  stalled: ["Nothing new for {}", "已有 {} 没有新进展"],
  noSuchThread: ["This conversation was deleted, or never existed.", "这个对话已被删除，或从未存在。"],
  earlierTurns: ["Show earlier messages", "显示更早的消息"],
  "turn.unfinished": ["This turn was interrupted.", "这一轮已中断。"],
  "turn.error": ["This turn ended in an error.", "这一轮因出错而结束。"],
  "turn.limit": ["This turn reached a limit.", "这一轮达到了上限。"],
  "turn.write_failed": ["A write may not have gone through.", "写入可能没有成功。"],
  "turn.check_failed": ["The answer did not pass the task's check.", "回答没有通过检查。"],
  cut: ["Cut off here", "回答在此中断"],
  retry: ["Retry", "重试"],
  edit: ["Edit", "编辑"],
  thinking: ["Thinking…", "思考中…"],
  reasoning: ["Reasoning", "思考过程"],
  "usage.input_tokens": ["{} tokens in", "输入 {} tokens"],
  "usage.cached_tokens": ["{} cached", "缓存 {}"],
  "usage.output_tokens": ["{} out", "输出 {}"],
  "usage.reasoning_tokens": ["{} reasoning", "思考 {}"],
  "usage.estimated_tokens": ["about {} tokens", "约 {} tokens"],
  program: ["Program", "程序"],
  allCalls: ["Show all {} calls", "显示全部 {} 次调用"],
  arguments: ["Arguments", "参数"],
  result: ["Result", "结果"],
  resultCut: ["Only the start of this result was kept.", "只保留了此结果的开头部分。"],
  outcomeUnknown: ["It was sent, so check whether it took effect.", "调用已发出，请确认是否已生效。"],
  log: ["Log", "日志"],
  image: ["Image from the tool", "工具返回的图片"],
  enlarge: ["Enlarge the image", "放大图片"],
  zoom: ["Zoom", "缩放"],
  download: ["Download the attachment", "下载附件"],
  "call.running": ["Running", "运行中"],
  "call.failed": ["Failed", "失败"],
  "call.denied": ["Denied", "已拒绝"],
  "call.waiting": ["Needs approval", "等待批准"],
  "call.queued": ["Waiting", "等待中"],
  "call.approved": ["Approved", "已批准，排队中"],
  "call.unasked": ["Question declined", "提问被拒绝"],
  "call.interrupted": ["Not finished", "未完成"],
  approve: ["Approve", "批准"],
  approveAll: ["Approve all {}", "全部批准（{}）"],
  undoEdits: ["Undo edits", "撤销修改"],
  approveOthers: ["Approve the {} with no warning", "批准没有警告的 {} 个"],
  edited: ["Edited", "已修改"],
  fixed: ["fixed", "固定"],
  fixedHint: ["This is fixed by the config or the caller, and cannot be changed.", "此参数由配置或调用方固定，无法修改。"],
  notGiven: ["Not given", "未填写"],
  default: ["Default: {}", "默认值：{}"],
  "concern.suspect_values": ["This call has values that you did not give.", "这次调用含有并非由你提供的值。"],
  "concern.suspect_values.advice": [
    "Someone else's text may be behind it. Approve it only if it is what you want.",
    "它可能受了他人文字的诱导。请确认这确实是你想要的，再批准。",
  ],
  "source.result": ["came from the result of {}", "来自 {} 的结果"],
  "source.files": ["came from the attached {}", "来自附件 {}"],
  "source.summary": ["came from the summary of earlier turns", "来自较早对话的摘要"],
  "source.answer": ["came from an earlier answer", "来自之前的一条回答"],
  "source.none": ["is not written in anything that was read", "没有出现在任何读过的内容中"],
  "concern.tool_changed": ["The tool has changed since this call was shown.", "这次调用显示之后，工具发生了变化。"],
  "concern.tool_changed.advice": ["It has not been run. Please decide again.", "调用尚未执行，请重新决定。"],
  "changed.description": ["Its description:", "说明："],
  "changed.effect": ["What it does: ", "作用："],
  "changed.parameters": ["Its parameters are not the same.", "参数与之前不同。"],
  "effect.read": ["reads", "只读"],
  "effect.write": ["writes", "写入"],
  "effect.destructive": ["may destroy data", "可能破坏数据"],
  "effect.unknown": ["unknown", "未知"],
  "concern.may_repeat": ["This call may have been done already.", "这次调用可能已经执行过了。"],
  "concern.may_repeat.advice": [
    "An earlier turn made the same call, and its outcome is unknown. Approve it only to send it again.",
    "之前的一轮发出过同样的调用，但结果不明。只有想再发送一次时才批准。",
  ],
  decidedElsewhere: [
    "That call was decided elsewhere, so your choice was not used.",
    "该调用已在别处处理，你的选择未被采用。",
  ],
  deny: ["Deny", "拒绝"],
  reason: ["Reason for denying (optional)", "拒绝理由（可选）"],
  asks: ["{} asks", "{} 想问你"],
  answer: ["Answer", "提交"],
  decline: ["Decline", "不回答"],
  done: ["Continue", "继续"],
  answered: ["Answered.", "已回答。"],
  declined: ["Not answered.", "未回答。"],
  "declined.busy": [
    "The question was declined, since another run was using this server and it may have been meant for that one. Try again when that run has ended.",
    "另一个任务正在使用此服务器，无法确定这个问题是问谁的，因此已自动拒绝。请等那个任务结束后重试。",
  ],
  "declined.expired": ["Not answered in time.", "未及时回答，问题已失效。"],
  "declined.ended": ["The run ended before it was answered.", "任务在回答之前已经结束。"],
  "declined.closed": ["This question was no longer open, so your answer was not used.", "问题已关闭，你的回答未被采用。"],
  blank: ["Fill this in.", "请填写此项。"],
  field: ["“{}” ", "“{}”"],
  "needs.required": ["must be filled in.", "必须填写。"],
  "needs.type.integer": ["must be a whole number.", "必须是整数。"],
  "needs.type.number": ["must be a number.", "必须是数字。"],
  "needs.type.string": ["must be text.", "必须是文本。"],
  "needs.type.boolean": ["must be true or false.", "必须是 true 或 false。"],
  "needs.type.array": ['must be a list in JSON, such as ["a", "b"].', '必须是 JSON 列表，例如 ["a", "b"]。'],
  "needs.type.object": ['must be an object in JSON, such as {"a": 1}.', '必须是 JSON 对象，例如 {"a": 1}。'],
  "needs.json": ['must be JSON, such as 12, true or ["a"].', '必须是 JSON，例如 12、true 或 ["a"]。'],
  "needs.minimum": ["must be at least {}.", "不能小于 {}。"],
  "needs.maximum": ["must be at most {}.", "不能大于 {}。"],
  "needs.exclusiveMinimum": ["must be more than {}.", "必须大于 {}。"],
  "needs.exclusiveMaximum": ["must be less than {}.", "必须小于 {}。"],
  "needs.multipleOf": ["must be a multiple of {}.", "必须是 {} 的倍数。"],
  "needs.minLength": ["needs {} or more characters.", "至少需要 {} 个字符。"],
  "needs.maxLength": ["may have at most {} characters.", "最多 {} 个字符。"],
  "needs.minItems": ["needs {} or more items.", "至少需要 {} 项。"],
  "needs.maxItems": ["may have at most {} items.", "最多 {} 项。"],
  "needs.enum": ["must be one of: {}.", "必须是以下之一：{}。"],
  "needs.pattern": ["must match the pattern {}", "必须符合格式 {}"],
  "needs.format.email": ["must be an email address.", "必须是电子邮件地址。"],
  "needs.format.url": ["must be a whole address, such as https://example.com.", "必须是完整的网址，例如 https://example.com。"],
  "needs.format.date": ["must be a whole date.", "必须是完整的日期。"],
  "needs.format.datetime-local": ["must be a whole date and time.", "必须是完整的日期和时间。"],
  "needs.other": ["has a value that cannot be used.", "的值不符合要求。"],
  templates: ["Templates", "模板"],
  search: ["Search", "搜索"],
  noTemplates: ["No template matches. Add your own to prompts/.", "没有匹配的模板。可以在 prompts/ 中添加。"],
  templateGone: ["There is no longer a template “{}”.", "模板“{}”已不存在。"],
  run: ["Run", "运行"],
  cannotRun: ["Cannot run. ", "无法运行。"],
  check: ["Check", "检查"],
  reload: ["Reload", "重新加载"],
  checkHint: ["Check tries each server. Reload reads the config and .env again.", "检查：逐个连接服务器。重新加载：重新读取配置和 .env。"],
  checking: ["Trying the servers…", "正在连接服务器…"],
  checked: ["Checked.", "检查完毕。"],
  reloaded: [
    "Reloaded. A server whose entry is unchanged keeps running. If you changed its code, open it and press Restart.",
    "已重新加载。配置未变的服务器会继续运行；如果改了它的代码，请展开它并点击“重启”。",
  ],
  restart: ["Restart", "重启"],
  restarted: ["Restarted. Runs that had begun keep the old server.", "已重启。进行中的任务仍使用原来的服务器。"],
  notReloaded: ["Nothing was reloaded, and the servers work as before.", "未能重新加载，服务器仍按原配置运行。"],
  mayNotReload: [
    "A reload affects every user, so it needs this server's TOOLDECK_API_KEY.",
    "重新加载会影响所有用户，需要使用此服务器的 TOOLDECK_API_KEY。",
  ],
  servers: ["Servers", "服务器"],
  serversUp: ["Servers {}", "服务器 {}"],
  unreachable: ["Offline", "未连接"],
  noServers: ["The config has no servers.", "配置中没有服务器。"],
  tools: ["Tools: {}", "{} 个工具"],
  "server.ready": ["Ready", "就绪"],
  "server.idle": ["Starts when needed", "按需启动"],
  "server.starting": ["Starting", "启动中"],
  "server.failed": ["Failed", "故障"],
  "server.skipped": ["Skipped", "已跳过"],
  "server.disabled": ["Disabled", "已停用"],
  key: ["API key", "API 密钥"],
  signIn: ["Sign in", "登录"],
  signOut: ["Sign out", "退出登录"],
  keyHint: ["Your token, or this server's TOOLDECK_API_KEY", "你的令牌，或此服务器的 TOOLDECK_API_KEY"],
  keyWrong: ["That key or token is wrong, or has expired.", "密钥或令牌不正确，或已过期。"],
  keyExpired: ["Your sign-in has expired. What you typed is kept.", "登录已过期。已输入的内容会保留。"],
  keyRemember: ["Remember it in this browser", "在此浏览器中记住"],
};

let chinese = (inBrowser.get("tooldeck.language") ?? navigator.language).startsWith("zh");

export const language = () => (chinese ? "zh" : "en");

// The server's own message is the English one.
for (const [code, sentence] of Object.entries(MESSAGES)) WORDS[`code.${code}`] = ["", sentence];

export const hasWord = (key) => key in WORDS;

export const word = (key, value = "") => (WORDS[key]?.[Number(chinese)] ?? key).replace("{}", () => value);

/** An error that names its word, so that it is shown in whichever language the page has by then. */
export const wordError = (key, subject) => Object.assign(new Error(word(key, subject)), { word: key, subject });

export function translate(element) {
  const { t, value, label, placeholder, hint } = element.dataset;
  if (t) element.textContent = word(t, value);
  if (label) element.setAttribute("aria-label", word(label));
  if (label && element.matches("button")) element.title = word(label);
  if (placeholder) for (const name of ["placeholder", "aria-label"]) element.setAttribute(name, word(placeholder));
  if (hint) element.placeholder = word(hint);
}

export function translatePage() {
  document.documentElement.lang = chinese ? "zh-CN" : "en";
  document.querySelectorAll("[data-t], [data-label], [data-placeholder], [data-hint]").forEach(translate);
}

export function switchLanguage() {
  chinese = !chinese;
  inBrowser.set("tooldeck.language", language());
  translatePage();
  dispatchEvent(new Event("translated"));
}
